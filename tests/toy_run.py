"""Small training runs, also as a program that can be killed: FOLDER NAME [STEP TO DIE AT]."""

import os
import signal
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from ec2_jax.config import TrainingConfig
from ec2_jax.policy.model import build_method
from ec2_jax.policy.tensors import save_tree
from ec2_jax.training.loop import Monitor, train
from tests.support import TINY, random_batch


class Regression(nn.Module):
    @nn.compact
    def loss(self, batch, key, progress):
        x, y = batch
        gain = self.variable("constants", "gain", np.ones, (1, 1), np.float32).value
        return ((gain * nn.Dense(1)(x + 0.1 * jax.random.normal(key, x.shape)) - y) ** 2).mean(), {}


def sample_line(rng, size):
    x = rng.normal(size=(size, 3)).astype(np.float32)
    return x, x.sum(1, keepdims=True)


REGRESSION = (
    Regression(),
    sample_line,
    TrainingConfig(steps=40, batch_size=8, learning_rate=0.1, log_every=2, checkpoint_every=10),
)
EC2 = (
    build_method(TINY, range(10)),
    lambda rng, size: random_batch(size=size, seed=rng.integers(1000)),
    TrainingConfig(steps=6, batch_size=8, log_every=2),
)


def fit(folder, run, die_at=None):
    def maybe_die(_):
        rows = (folder / "metrics.jsonl").read_text().count("\n")
        if die_at and 2 * rows >= die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return {}

    return train(*run, seed=3, folder=folder, description="Toy", monitor=Monitor(maybe_die, every=2))


if __name__ == "__main__":
    folder, name, *step = sys.argv[1:]
    variables = fit(Path(folder), {"regression": REGRESSION, "ec2": EC2}[name], *map(int, step))
    save_tree(Path(folder) / "variables", variables)
