"""Trains a head on the examples of some demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from ec2_jax.config import PolicyConfig
from ec2_jax.methods.imitation import Examples, Imitation
from ec2_jax.policy.sampling import ExampleSampler
from ec2_jax.stages.configs import FewShotConfig
from ec2_jax.training.loop import Monitor, Variables, train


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
