"""What the HDF5 layouts share."""

from pathlib import Path
from typing import Any

import h5py

from ec2_jax.data.sources.folders import listing
from ec2_jax.errors import UserError
from ec2_jax.storage import files

SUFFIXES = (".hdf5", ".h5")


def files_of(path: Path) -> list[Path]:
    return [each for each in (listing(path) if path.is_dir() else [path]) if each.suffix.lower() in SUFFIXES]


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


def datasets(group: h5py.Group, depth: int = 3) -> dict[str, h5py.Dataset]:
    """By their paths in `group`. The depth is bounded because a link can lead back up."""
    found = {}
    for name in group:
        if isinstance(child := member(group, name), h5py.Dataset):
            found[name] = child
        elif isinstance(child, h5py.Group) and depth > 1:
            found |= {f"{name}/{key}": each for key, each in datasets(child, depth - 1).items()}
    return found
