"""Online evaluation in MetaWorld.

python -m experiments.evaluate --policy runs/demo/policies/hammer/text
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import EvaluateConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(EvaluateConfig, preset)
