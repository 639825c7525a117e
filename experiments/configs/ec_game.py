"""The game of the EC² paper's section 3.2, alone.

python -m experiments.ec_game --workdir runs/ec_game

On two CPU cores it takes about 7 minutes, and the listener wins about 97% of held-out rounds.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import GameConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "default") -> ConfigDict:
    config = defaults(GameConfig)

    config.corpus.clips_per_task = 32
    config.corpus.cameras = ("left",)
    config.corpus.image_size = 128

    config.backbone.weights = "resnet18"
    config.backbone.image_size = 128
    config.backbone.stages = 2
    config.backbone.grid = 3

    config.model.method = "game"
    config.model.size = "micro"
    config.model.vocab_size = 1024
    config.model.message_length = 10
    config.model.latent_dim = 64

    config.training.steps = 2000
    config.training.batch_size = 64
    config.training.learning_rate = 0.001

    return under_presets(config, preset)
