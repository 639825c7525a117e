"""The game of the EC² paper's section 3.2, alone. Its time and score are in docs/results.md.

python -m experiments.ec_game --workdir runs/ec_game
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import GameConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(GameConfig, preset)
