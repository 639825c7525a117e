"""EC² (Mu et al., 2023) end to end on MetaWorld.

python -m experiments.demo --workdir runs/demo

It solves about 90% of episodes by sentence and by video, and measures what videos without actions add to one
demonstration a task. docs/results.md has its figures and its time on two CPU cores.
"""

from ml_collections import ConfigDict

from ec2_jax.commands import DemoConfig
from ec2_jax.presets import defaults, under_presets


def get_config(preset: str = "demo") -> ConfigDict:
    config = defaults(DemoConfig)

    config.corpus.clips_per_task = 32  # The `demo` preset makes it 20.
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

    config.training.steps = 2000  # The `demo` preset makes it 800.
    config.training.batch_size = 64
    config.training.learning_rate = 0.0015

    config.tasks = ("assembly", "bin-picking", "button-press-topdown", "drawer-open", "hammer")
    config.demonstrations.count = 10
    config.demonstrations.camera = "left"

    config.policy.head = "regression"
    config.policy.hidden = (128, 128)
    config.policy.loss = "l1"

    config.fitting.steps = 3000
    config.fitting.batch_size = 128
    config.fitting.learning_rate = 0.002

    config.comparison.videos = 24
    config.comparison.reading_steps = 3500
    config.comparison.fitting_steps = 2000

    config.evaluation.episodes = 20

    return under_presets(config, preset)
