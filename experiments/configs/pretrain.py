"""The game and trajectory completion on one GPT: the EC² paper's section 3.3.

python -m experiments.pretrain --workdir runs/pretrain
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import PretrainConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(PretrainConfig, preset)
