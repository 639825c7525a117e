"""A head's settings, and its training on the examples of some demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from ec2_jax.config import ModelConfig, PolicyConfig, from_dict, to_dict
from ec2_jax.errors import UserError
from ec2_jax.methods import plugins
from ec2_jax.methods.imitation import Examples, Imitation
from ec2_jax.policy.sampling import ExampleSampler
from ec2_jax.stages.configs import FewShotConfig, FitConfig
from ec2_jax.stages.presets import PRESETS
from ec2_jax.training.loop import Monitor, Variables, train


def head_settings(config: FitConfig, model: ModelConfig) -> PolicyConfig:
    """The config's, with those that are part of the method. They replace a recipe's, but never a user's."""
    fixed, values, defaults = plugins.resolve(model, "method").head, to_dict(config.policy), PolicyConfig()
    head = from_dict(PolicyConfig, values | fixed)
    for name in fixed:
        key, default = f"policy.{name}", getattr(defaults, name)
        is_recipes = values[name] in [preset.get(key, default) for preset in PRESETS.values()]
        if values[name] != getattr(head, name) and (key in config.explicit or not is_recipes):
            raise UserError(
                f"The method {model.method!r} fixes {key} at {fixed[name]!r}, but you set it to "
                f"{values[name]!r}. Leave the setting out, or use another method."
            )
    return head


def train_head(
    config: FewShotConfig,
    head: PolicyConfig,
    examples: Sequence[Examples],
    tasks: Sequence[str],
    *,
    folder: Path,
    description: str,
    monitor: Monitor | None = None,
) -> Variables:
    sampler = ExampleSampler(examples, tasks, head)
    return train(
        Imitation(head, examples[0].actions.shape[-1]),
        sampler.sample,
        config.fitting,
        seed=config.seed,
        folder=folder,
        description=description,
        constants=sampler.statistics,
        monitor=monitor,
    )
