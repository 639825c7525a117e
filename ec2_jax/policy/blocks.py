"""Runs a batched function in blocks of one fixed size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def in_blocks(function: Callable[..., Any], size: int, *trees: Any) -> Any:
    """Maps `function` over the leading axis of `trees`, `size` rows at a time, and returns NumPy.

    One shape compiles once, and gives a row the same bits whatever batch it came in. Contact
    physics would turn a last-bit difference into another outcome.
    """
    count = len(jax.tree.leaves(trees)[0])
    results = []
    for first in range(0, count, size):
        rows = np.minimum(np.arange(first, first + size), count - 1)
        results.append(function(*jax.tree.map(lambda leaf, rows=rows: np.asarray(leaf)[rows], trees)))
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *results)
