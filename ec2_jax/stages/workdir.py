"""Work directories: one config each, resumed when a command runs again."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax

from ec2_jax import __version__, files
from ec2_jax.analysis.report import Section, render_report
from ec2_jax.config import flatten, from_dict, to_dict
from ec2_jax.data.opening import open_dataset, open_source
from ec2_jax.errors import UserError
from ec2_jax.methods import plugins
from ec2_jax.training import metrics

Config = TypeVar("Config")
Results = dict[str, Any]

# Every name that a command writes, beside config.json.
_OUTPUTS = (
    *("results.json", "report.html", metrics.FILE_NAME, "tensorboard", "checkpoints"),
    *("dataset", "lerobot", "model", "policy", "policies", "fits", "evaluations"),
)
_FOLDER_SETTINGS = {"model_path": "model", "policy_path": "policy"}
_FILE_SETTINGS = ("video", "backbone.weights")
_FREE_SETTINGS = ("workers", "evaluation.batch_size")  # They change no result.
_LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "numpy",
    "mujoco",
    "mujoco-mjx",
    "metaworld",
    "gymnasium-robotics",
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    summary: Mapping[str, float]
    details: Mapping[str, Any]
    sections: Sequence[Section]
    products: Sequence[Path] = ()  # A finished run whose product is gone makes it again.


def stage(body: Callable[[Config, Path], Outcome]) -> Callable[[Config, files.PathLike], Results]:
    """Makes a command's `run`: it claims the directory, skips finished work and writes the results."""
    command = body.__module__.rpartition(".")[2]

    @functools.wraps(body)
    def run(config: Config, workdir: files.PathLike) -> Results:
        folder = Path(workdir).expanduser().absolute()
        with _claimed(folder, command, config):
            if not _is_finished(folder):
                began = time.monotonic()
                _write(folder, command, config, body(config, folder), time.monotonic() - began)
            return files.read_json(folder / "results.json", "results")

    return run


def _input_digests(config: Any) -> dict[str, str]:
    """What the config's paths and import paths hold now."""
    digests = {}
    for key, value in flatten(to_dict(config)).items():
        if key in _FOLDER_SETTINGS and value:
            # First, so that a wrong folder is refused instead of being hashed.
            files.read_manifest(folder := Path(value).expanduser(), _FOLDER_SETTINGS[key])
            digests[key] = files.digest_folder(folder)
        elif key == "data" and value:
            digests[key] = "+".join(open_dataset(path).digest() for path in value)
        elif key == "source" and value:
            digests[key] = open_source(value, config.reader).digest()
        elif key in _FILE_SETTINGS and (path := Path(value).expanduser()).is_file():
            digests[key] = files.digest_files([path])
    if hasattr(config, "model"):
        sources = plugins.user_sources(config.model)
        digests |= {f"module {name}": files.digest_files([path]) for name, path in sources.items()}
    return digests


@contextlib.contextmanager
def _claimed(folder: Path, command: str, config: Any) -> Iterator[None]:
    for source in filter(None, [getattr(config, "source", ""), *getattr(config, "data", ())]):
        if folder.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise UserError(
                f"{folder} is inside {source}, which is only ever read. Choose a --workdir outside it."
            )
    identity = {"command": command, "config": to_dict(config), "inputs": _input_digests(config)}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another --workdir.") from None
    with lock:
        path = folder / "config.json"
        outputs = [name for name in _OUTPUTS if (folder / name).exists()]
        if path.exists():
            before = files.read_json(path, "config")
            # A run that stopped before it made anything leaves the directory free.
            if outputs and (changes := _differences(before, identity, type(config))):
                raise UserError(
                    f"{folder} holds another run: {'; '.join(changes)}. Choose another --workdir."
                )
        elif outputs:
            raise UserError(
                f"{folder} already has {outputs[0]}, not from an ec2_jax run. Choose another --workdir."
            )
        if not outputs:
            files.write_json(path, "config", identity)
        yield


def _differences(before: Mapping[str, Any], now: Mapping[str, Any], schema: type) -> list[str]:
    if before["command"] != now["command"]:
        return [f"the command was {before['command']}, now {now['command']}"]
    # Through the schema, which fills in the settings that an earlier release did not have.
    old, new = flatten(to_dict(from_dict(schema, before["config"]))), flatten(now["config"])
    # An input is its content, so it may move.
    settings = [key for key in new if key not in _FREE_SETTINGS and key not in now["inputs"]]
    inputs = {**before["inputs"], **now["inputs"]}
    return [
        *(f"{key} was {old[key]!r}, now {new[key]!r}" for key in settings if old[key] != new[key]),
        *(f"{key} has changed" for key in inputs if before["inputs"].get(key) != now["inputs"].get(key)),
    ]


def _is_finished(folder: Path) -> bool:
    path = folder / "results.json"
    return path.exists() and all(
        (folder / name).exists() for name in files.read_json(path, "results")["products"]
    )


def _write(folder: Path, command: str, config: Any, outcome: Outcome, seconds: float) -> None:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    environment = {
        "versions": {"ec2_jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
        },
    }
    protocol = flatten({**to_dict(config), **environment})
    about = Section(
        "This run", table=[("Setting", "Value"), *((key, str(value)) for key, value in protocol.items())]
    )
    files.write_text(folder / "report.html", render_report(f"ec2_jax {command}", [*outcome.sections, about]))
    if not (folder / metrics.FILE_NAME).exists():
        files.write_text(folder / metrics.FILE_NAME, json.dumps({"step": 0, **outcome.summary}) + "\n")
    products = ["report.html", *(path.relative_to(folder).as_posix() for path in outcome.products)]
    results = {"command": command, "summary": outcome.summary, "config": to_dict(config), **environment}
    # Last, because it marks the run as finished.
    files.write_json(
        folder / "results.json",
        "results",
        {**results, "seconds": round(seconds, 1), "products": products, **outcome.details},
    )
