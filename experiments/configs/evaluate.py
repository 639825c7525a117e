"""Online evaluation in MetaWorld.

python -m experiments.evaluate --policy runs/demo/policies/hammer/text
"""

from ml_collections import ConfigDict

from ec2_jax.commands import EvaluateConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(EvaluateConfig)

    config.seed = 0
    config.evaluation.episodes = 50
    config.evaluation.protocol = "own"
    config.evaluation.engine = "mujoco"

    return under_presets(config, preset)
