"""The game and trajectory completion on one GPT: the EC² paper's section 3.3.

python -m experiments.pretrain --config pretrain:demo --workdir runs/pretrain

On two CPU cores it takes about 4 minutes, and the listener wins about 85% of held-out rounds.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import PretrainConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(PretrainConfig)

    config.corpus.clips_per_task = 32
    config.corpus.cameras = ("left",)
    config.corpus.image_size = 128

    config.backbone.weights = "resnet18"
    config.backbone.image_size = 128
    config.backbone.stages = 2
    config.backbone.grid = 3

    config.model.method = "ec2"
    config.model.size = "micro"
    config.model.vocab_size = 1024
    config.model.message_length = 10
    config.model.latent_dim = 64

    config.training.steps = 2000
    config.training.batch_size = 64
    config.training.learning_rate = 0.0015

    return under_presets(config, preset)
