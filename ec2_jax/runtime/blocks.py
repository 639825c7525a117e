"""Runs a batched function in blocks of one fixed size."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ec2_jax.runtime.parallel import cores

_THREADS = ThreadPoolExecutor(cores())  # XLA cannot fill a CPU with one small block.


def in_blocks(function: Callable[..., Any], size: int, *trees: Any, compiled: bool = False) -> Any:
    """Maps `function` over the leading axis of `trees`, `size` rows at a time, and returns NumPy.

    One shape compiles once, and gives a row the same bits whatever batch it came in. Contact
    physics would turn a last-bit difference into another outcome.
    """
    count = len(jax.tree.leaves(trees)[0])

    def run(first: int) -> Any:
        rows = np.minimum(np.arange(first, first + size), count - 1)
        return jax.device_get(function(*jax.tree.map(lambda leaf: np.asarray(leaf)[rows], trees)))

    # Unless it is known to be `compiled`, the first block runs alone, so that only one thread compiles.
    alone = [] if compiled and count > size else [run(0)]
    results = [*alone, *_THREADS.map(run, range(size * len(alone), count, size))]
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *results)


def select_episodes(tree: Any, chosen: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[chosen], tree)


def block_size() -> int:
    """For frames. A CPU is fastest while a block's activations fit its cache."""
    return 4 if jax.default_backend() == "cpu" else 64
