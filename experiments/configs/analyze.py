"""Measures a model's emergent language, as docs/language.md describes.

python -m experiments.analyze --config analyze:demo --model runs/demo/model

On two CPU cores it takes about 2 minutes, and finds a topographic similarity of about 0.3.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import AnalyzeConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(AnalyzeConfig)

    config.corpus.clips_per_task = 32
    config.corpus.cameras = ("left",)
    config.corpus.image_size = 128

    config.training.steps = 1000
    config.training.learning_rate = 0.001

    return under_presets(config, preset)
