"""Trees of arrays as safetensors files, which hold no code."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from ec2_jax import files


def save_tree(path: Path, tree: dict[str, Any]) -> None:
    flat = {name: np.array(leaf, order="C") for name, leaf in flatten_dict(tree, sep="/").items()}
    path.write_bytes(safetensors.numpy.save(flat))


def load_tree(path: Path) -> dict[str, Any]:
    with files.reading(path):
        return unflatten_dict(safetensors.numpy.load(path.read_bytes()), sep="/")
