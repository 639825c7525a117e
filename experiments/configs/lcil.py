"""L-CIL (Skirzyński et al.) on our driving task. Its time and scores are in docs/lcil.md.

python -m experiments.lcil --workdir runs/lcil
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import LcilConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(LcilConfig, preset)
