"""A policy on a frozen model: the EC² paper's section 3.4.

python -m experiments.few_shot --model runs/demo/model --config.tasks=hammer
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import FewShotConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(FewShotConfig, preset)
