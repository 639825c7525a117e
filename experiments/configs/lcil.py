"""L-CIL (Skirzyński et al.) on our driving task, as docs/lcil.md describes.

python -m experiments.lcil --workdir runs/lcil

On two CPU cores it takes about 4 minutes, and drives about 99% of the seen routes as told.
"""

from ml_collections import ConfigDict

from ec2_jax.config import LcilConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(LcilConfig)

    config.repeats = 5
    config.trajectories = 80
    config.episodes = 180

    config.driver.context_size = 32
    config.driver.hidden = (128, 128)
    config.driver.reconstruction_weight = 0.1

    config.driving.steps = 2000
    config.driving.batch_size = 32
    config.driving.learning_rate = 0.005

    return under_presets(config, preset)
