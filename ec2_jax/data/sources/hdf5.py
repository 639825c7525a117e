"""What the HDF5 layouts share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ec2_jax import files
from ec2_jax.data import limits
from ec2_jax.errors import UserError

SUFFIXES = (".hdf5", ".h5")
_FRAMES_PER_READ = 32


def open_hdf5(path: Path) -> h5py.File:
    with files.reading(path):
        return h5py.File(path, "r", locking=False)


def member(group: h5py.Group, name: str) -> Any:
    """Refuses the three ways in which HDF5 can point at another file."""
    found: Any = group
    for part in name.split("/"):
        if part not in found:
            raise UserError(
                f"{group.file.filename} has no {found.name.rstrip('/')}/{part}, only: {', '.join(found)}."
            )
        leaves = isinstance(found.get(part, getlink=True), h5py.ExternalLink)
        if not leaves:
            found = found[part]
            leaves = found.file != group.file or (
                isinstance(found, h5py.Dataset) and bool(found.external or found.is_virtual)
            )
        if leaves:
            raise UserError(f"{group.file.filename} keeps {name} in another file. Merge it in with h5repack.")
    return found


def stream(frames: h5py.Dataset, count: int, *episode: int) -> Iterator[np.ndarray]:
    """The first `count` frames, a few at a time. `episode` indexes a dataset that holds many."""
    limits.check_frame_size(frames.shape[-3:], frames.name)
    limits.check_clip_length(count, frames.name)
    for first in range(0, count, _FRAMES_PER_READ):
        yield from frames[*episode, first : min(first + _FRAMES_PER_READ, count)]
