"""Trees of arrays as safetensors files, which hold no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from ec2_jax.storage import files


def save_tree(path: Path, tree: dict[str, Any]) -> None:
    flat = {name: np.array(leaf, order="C") for name, leaf in flatten_dict(tree, sep="/").items()}
    path.write_bytes(safetensors.numpy.save(flat))


def load_tree(path: Path) -> dict[str, Any]:
    with files.reading(path):
        # It checks the header against the file's size before it reads any array.
        return unflatten_dict(safetensors.numpy.load_file(path), sep="/")


def write_described(
    folder: Path, kind: str, description: Mapping[str, Any], trees: Mapping[str, dict[str, Any]]
) -> None:
    """Writes each tree as NAME.safetensors, and then the manifest with their checksums."""
    paths = [folder / f"{name}.safetensors" for name in trees]
    for path, tree in zip(paths, trees.values(), strict=True):
        save_tree(path, tree)
    files.write_manifest(folder, kind, {**description, "checksums": files.checksums(folder, paths)})


def read_described(folder: Path, name: str, description: Mapping[str, Any]) -> dict[str, Any]:
    """One of the trees that `write_described` wrote. Releases up to 0.5.0 stored no checksums."""
    path = folder / f"{name}.safetensors"
    if "checksums" in description:
        with files.reading(path):
            files.check_checksum(path, description["checksums"][path.name], "Copy or download it again.")
    return load_tree(path)
