"""Frames and numbers from arrays that stay on disk, as HDF5's and zarr's do."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ec2_jax.data import limits
from ec2_jax.errors import UserError

_READ_BYTES = 2**25
_MOST_NUMBERS = 2**26


def is_film(array: Any) -> bool:
    return len(array.shape) == 4 and 3 in (array.shape[1], array.shape[3]) and array.dtype.kind in "uif"


def is_table(array: Any) -> bool:
    return len(array.shape) in (1, 2) and array.dtype.kind in "buif"


def stream(film: Any, rows: range, *episode: int) -> Iterator[np.ndarray]:
    """The frames of `rows`, a few at a time, channels last. `episode` indexes an array that holds many."""
    shape = film.shape[-3:]
    channels_first = shape[0] == 3 and shape[2] != 3
    limits.check_frame_size(shape[1:] if channels_first else shape, film.name)
    limits.check_clip_length(len(rows), film.name)
    # A chunk is decompressed whole, however little of it is wanted.
    chunk = film.chunks or (1,) * len(film.shape)
    if math.prod(chunk) * film.dtype.itemsize > limits.STORED_BYTES:
        raise UserError(f"{film.name} is stored in chunks of more than 2 GB. Save it with smaller ones.")
    per_chunk = chunk[len(episode)]
    step = per_chunk * max(1, _READ_BYTES // (per_chunk * math.prod(shape) * film.dtype.itemsize))
    in_levels = None
    for first in range(rows.start - rows.start % step, rows.stop, step):
        block = film[*episode, max(first, rows.start) : min(first + step, rows.stop)]
        if in_levels is None:  # Floats come in 0-1 or, as PushT's do, in 0-255.
            in_levels = block.dtype.kind == "f" and block.max(initial=0) > 2
        for frame in np.moveaxis(block, 1, -1) if channels_first else block:
            yield frame / np.float32(255) if in_levels else frame


def read_rows(table: Any, rows: range | None = None) -> np.ndarray:
    rows = range(table.shape[0]) if rows is None else rows
    limits.check_clip_length(len(rows), table.name)
    if len(rows) * math.prod(table.shape[1:]) > _MOST_NUMBERS:
        raise UserError(f"{table.name} has {math.prod(table.shape[1:]):,} values a step. Choose another key.")
    return table[rows.start : rows.stop]
