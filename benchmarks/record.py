"""A benchmark's results: kept row by row so that it resumes, and printed as the docs' table."""

import argparse
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ec2_jax.runtime.parallel import cores
from ec2_jax.storage import files

Row = dict[str, Any]
_LIBRARIES = ("jax", "mujoco", "torch")


def arguments(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument(
        "--output", type=Path, default=f"runs/benchmarks/{name}.json", help="rows already there are kept"
    )
    return parser


class Record:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows: dict[str, Row] = json.loads(path.read_text())["rows"] if path.exists() else {}

    def row(self, name: str, measure: Callable[..., Row], *inputs: Any) -> Row:
        if name not in self.rows:
            self.rows[name] = measure(*inputs)
            versions = {
                each.name: each.version
                for name in _LIBRARIES
                for each in importlib.metadata.distributions(name=name)
            }
            machine = {"cores": cores(), "python": platform.python_version(), **versions}
            rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(row)}" for key, row in self.rows.items())
            files.write_text(self._path, f'{{"machine": {json.dumps(machine)}, "rows": {{\n{rows}\n}}}}\n')
        return self.rows[name]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
