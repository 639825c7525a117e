"""A policy on a frozen model: the EC² paper's section 3.4.

python -m experiments.few_shot --model runs/demo/model --config.tasks=hammer

On two CPU cores it takes about 10 s after the demo, and ends at an action error of about 0.06.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import FewShotConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(FewShotConfig)

    config.instruction = "text"
    config.demonstrations.count = 10
    config.demonstrations.camera = "left"
    config.adapt = True

    config.policy.head = "regression"
    config.policy.hidden = (128, 128)
    config.policy.loss = "l1"

    config.fitting.steps = 3000
    config.fitting.batch_size = 128
    config.fitting.learning_rate = 0.002

    return under_presets(config, preset)
