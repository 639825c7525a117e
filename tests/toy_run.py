"""Small training runs, also as a program that can be killed: FOLDER NAME [STEP TO DIE AT [SIGNAL]].

HOST="ADDRESS COUNT INDEX" makes it one of several hosts.
"""

import dataclasses
import os
import signal
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from ec2_jax.config import TrainingConfig
from ec2_jax.policy.model import build_method
from ec2_jax.runtime import hosts
from ec2_jax.storage.tensors import save_tree
from ec2_jax.training.loop import Monitor, train
from tests.support import TINY, random_batch


class Regression(nn.Module):
    @nn.compact
    def loss(self, batch, key, progress):
        x, y = batch
        gain = self.variable("constants", "gain", np.ones, (1, 1), np.float32).value
        return ((gain * nn.Dense(1)(x + 0.1 * jax.random.normal(key, x.shape)) - y) ** 2).mean(), {}


def sample_line(rng, size, rows=None):
    x = rng.normal(size=(size, 3)).astype(np.float32)[rows or slice(None)]
    return x, x.sum(1, keepdims=True)


def sample_clips(rng, size, rows=None):
    return jax.tree.map(lambda x: x[rows or slice(None)], random_batch(size=size, seed=rng.integers(1000)))


REGRESSION = (
    Regression(),
    sample_line,
    TrainingConfig(
        steps=40, batch_size=8, learning_rate=0.1, log_every=2, checkpoint_every=10, precision="float32"
    ),
)
EC2 = (
    build_method(TINY, range(10)),
    sample_clips,
    TrainingConfig(steps=6, batch_size=8, log_every=2, precision="float32"),
)
SHARDED = (*EC2[:2], dataclasses.replace(EC2[2], shard_parameters=True))


def fit(folder, run, die_at=None, number=signal.SIGKILL):
    def maybe_die(_):
        rows = (folder / "metrics.jsonl").read_text().count("\n")
        if die_at and 2 * rows >= die_at:
            os.kill(os.getpid(), number)
        return {}

    return train(*run, seed=3, folder=folder, description="Toy", monitor=Monitor(maybe_die, every=2))


if __name__ == "__main__":
    folder, name, *step = sys.argv[1:]
    if "HOST" in os.environ:
        address, *numbers = os.environ["HOST"].split()
        hosts.join(address, *map(int, numbers))
    variables = fit(
        Path(folder), {"regression": REGRESSION, "ec2": EC2, "sharded": SHARDED}[name], *map(int, step)
    )
    if hosts.is_leader():
        save_tree(Path(folder) / "variables", variables)
