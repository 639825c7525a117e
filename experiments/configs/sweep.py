"""A grid of methods, tasks, demonstrations, cameras and seeds. docs/sweeps.md describes it.

python -m experiments.sweep --workdir runs/sweep
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import SweepConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(SweepConfig, preset)
