"""Scores a policy in simulation.

python -m experiments.evaluate --policy runs/few_shot/policy

On two CPU cores it takes about 10 s, and few_shot's hammer policy solves about all of its 50 episodes.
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
