"""The embedded corpus, or the test tasks' demonstrations, as a TFDS dataset.

python -m experiments.prepare --config.record=demonstrations --workdir runs/demonstrations
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import PrepareConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(PrepareConfig, preset)
