"""A dataset in TFDS's format: the embedded corpus, recorded demonstrations, or your own --source.

python -m experiments.prepare --config prepare:demo --workdir runs/corpus

On two CPU cores it takes about a minute, and records 900 clips of 45 tasks.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import PrepareConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(PrepareConfig)

    config.record = "corpus"
    config.image_size = 128

    config.corpus.clips_per_task = 32
    config.corpus.cameras = ("left",)
    config.corpus.image_size = 128

    config.tasks = ("assembly", "bin-picking", "button-press-topdown", "drawer-open", "hammer")
    config.demonstrations.count = 10
    config.demonstrations.camera = "left"

    return under_presets(config, preset)
