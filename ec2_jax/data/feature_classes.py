"""TFDS imports the module of any class that a dataset's description names, and so would run its code."""

import json
from pathlib import Path
from typing import Any

from ec2_jax.errors import UserError

_CLASS_KEYS = ("pythonClassName", "python_class_name", "type")  # The last is that of TFDS's older format.


def check_feature_classes(folder: Path) -> None:
    for path in filter(Path.exists, (folder / "features.json", folder / "dataset_info.json")):
        _check(path.read_bytes(), path)


def _check(text: str | bytes, path: Path) -> None:
    def visit(node: dict[str, Any]) -> dict[str, Any]:
        for name in map(node.get, _CLASS_KEYS):
            if isinstance(name, str) and "." in name and not name.startswith("tensorflow_datasets."):
                raise UserError(
                    f"{path} names the class {name!r}, and importing it would run its code. "
                    "Save the dataset with TFDS's own features."
                )
        if isinstance(inner := node.get("json"), str):  # A feature may describe its parts in a string.
            _check(inner, path)
        return node

    json.loads(text, object_hook=visit)
