"""A grid of methods, tasks, demonstrations, cameras and seeds, as docs/sweeps.md describes.

python -m experiments.sweep --config sweep:cpu --config.tasks=metaworld,kitchen --config.counts=10,25

On two CPU cores it takes an hour or two. From 10 demonstrations, EC² solves about 92% in MetaWorld and 76%
in Franka Kitchen.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import SweepConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(SweepConfig)

    config.methods = ("ec2",)
    config.tasks = ("assembly", "bin-picking", "button-press-topdown", "drawer-open", "hammer")
    config.counts = (10,)
    config.instructions = ("text", "video")
    config.cameras = ("left",)
    config.seeds = (0,)

    config.corpus.clips_per_task = 32
    config.training.steps = 2000
    config.fitting.steps = 3000
    config.evaluation.episodes = 20

    return under_presets(config, preset)
