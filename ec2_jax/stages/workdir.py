"""Work directories: one config each, resumed when a command runs again."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax

from ec2_jax import __version__, plugins
from ec2_jax.analysis.report import Outcome, Section, render_report
from ec2_jax.config import flatten, from_dict, to_dict
from ec2_jax.data import hub
from ec2_jax.data.opening import open_dataset, open_source
from ec2_jax.errors import UserError
from ec2_jax.runtime import hosts
from ec2_jax.storage import files, remote
from ec2_jax.training import metrics
from ec2_jax.training.steps import precision

Results = dict[str, Any]

# Every name that a command writes, beside config.json.
_OUTPUTS = (
    *("results.json", "report.html", metrics.FILE_NAME, "tensorboard", "checkpoints"),
    *("dataset", "lerobot", "model", "policy", "policies", "fits", "evaluations", "cells", "models"),
    *("cells.json", "languages", "tables", "driver", "route.png"),
)
_FOLDER_SETTINGS = {"model_path": "model", "policy_path": "policy"}
_FILE_SETTINGS = ("video", "backbone.weights")
# They change no result, or only by rounding.
_FREE_SETTINGS = (
    "workers",
    "shard",
    "dry_run",
    "score",
    "say",
    "trust",
    "explicit",
    "evaluation.batch_size",
    "precision",
    "shard_parameters",
)
_PATIENCE = 60  # Seconds.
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


def stage[Config](body: Callable[[Config, Path], Outcome]) -> Callable[[Config, files.PathLike], Results]:
    """Makes a command's `run`: it claims the directory, skips finished work and writes the results.

    Every host runs the body. The leader alone claims and writes.
    """
    command = body.__module__.rpartition(".")[2]

    @functools.wraps(body)
    def run(config: Config, workdir: files.PathLike) -> Results:
        with opened(workdir, command, config) as folder:
            if not hosts.on_leader(lambda: _is_finished(folder)):
                began = time.monotonic()
                outcome = body(config, folder)
                hosts.on_leader(
                    lambda: write_results(folder, command, config, outcome, time.monotonic() - began)
                )
            return hosts.on_leader(lambda: files.read_json(folder / "results.json", "results"))

    return run


@contextlib.contextmanager
def opened(workdir: files.PathLike, command: str, config: Any, shared: bool = False) -> Iterator[Path]:
    """The work directory as a local folder, claimed for this config. Runs with `shared` may overlap."""
    with contextlib.ExitStack() as stack:
        mirror, name = None, str(workdir)
        if remote.is_remote(workdir):
            mirror = remote.Mirror(name, ("config.json", *_OUTPUTS), hosts.index())
            hosts.on_leader(lambda: stack.enter_context(mirror.leased()))
            folder = stack.enter_context(mirror.opened())
        else:
            folder = Path(workdir).expanduser().absolute()
            name = str(folder)
        stack.enter_context(files.needing_space(folder))
        hosts.on_leader(lambda: stack.enter_context(_claimed(folder, name, command, config, shared)))
        if mirror:
            hosts.on_leader(mirror.push)
        elif not all(hosts.gather((folder / "config.json").exists())):
            raise UserError(f"Not every host sees {folder}. Use a shared file system, or a gs:// path.")
        yield folder
        if mirror:
            hosts.on_leader(mirror.push)


def config_of[Config](folder: Path, command: str, schema: type[Config], changes: Mapping[str, Any]) -> Config:
    """A finished run's. Its inputs may have moved, as the `changes` say, but must hold what they held."""
    before = _finished_run(folder, command)
    config = from_dict(schema, before["config"] | changes)
    now = _input_digests(config)
    if changed := [key for key in ("model_path", "data") if before["inputs"].get(key) != now.get(key)]:
        raise UserError(f"{folder} was made from another {changed[0]}. Give it the same --model and --data.")
    return config


def _finished_run(folder: Path, command: str) -> dict[str, Any]:
    path = folder / "config.json"
    if (
        not (folder / "results.json").exists()
        or (run := files.read_json(path, "config"))["command"] != command
    ):
        raise UserError(f"{folder} holds no finished {command} run. Give the --workdir of one.")
    return run


def _input_digests(config: Any) -> dict[str, str]:
    """What the config's paths and import paths hold now."""
    digests = {}
    for key, value in flatten(to_dict(config)).items():
        if key in _FOLDER_SETTINGS and value:
            # First, so that a wrong folder is refused instead of being hashed.
            kind = _FOLDER_SETTINGS[key]
            files.read_manifest(folder := hub.locate(value, kind), kind)
            digests[key] = files.digest_folder(folder)
        elif key == "data" and value:
            digests[key] = "+".join(open_dataset(path).digest() for path in value)
        elif key == "demonstrations_from" and value:
            digests[key] = open_dataset(value).digest()
        elif key == "few_shot_path" and value:
            digests[key] = files.digest_value(_finished_run(Path(value).expanduser(), "few_shot"))
        elif key == "source" and value:
            digests[key] = open_source(value, config.reader).digest()
        elif key in _FILE_SETTINGS and (path := Path(value).expanduser()).is_file():
            digests[key] = files.digest_files([path])
    parts = [getattr(config, name) for name in ("backbone", "policy") if hasattr(config, name)]
    for method in getattr(config, "methods", [config.model.method]) if hasattr(config, "model") else ():
        parts.append(dataclasses.replace(config.model, method=method.partition("@")[0]))
    for part in parts:
        digests |= {
            f"module {name}": files.digest_files([path]) for name, path in plugins.user_sources(part).items()
        }
    return digests


@contextlib.contextmanager
def _claimed(folder: Path, name: str, command: str, config: Any, shared: bool) -> Iterator[None]:
    for source in filter(
        None,
        [
            getattr(config, "source", ""),
            getattr(config, "demonstrations_from", ""),
            *getattr(config, "data", ()),
        ],
    ):
        if folder.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise UserError(
                f"{folder} is inside {source}, which is only ever read. Choose a --workdir outside it."
            )
    identity: dict[str, Any] = {
        "command": command,
        "config": to_dict(config),
        "inputs": _input_digests(config),
    }
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # Shards hold it only for a moment, and so wait for each other.
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=_PATIENCE if shared else 0)
    except filelock.Timeout:
        raise UserError(f"Another run is using {name}. Wait for it, or choose another --workdir.") from None
    with lock:
        path = folder / "config.json"
        outputs = [each for each in _OUTPUTS if (folder / each).exists()]
        if path.exists():
            before = files.read_json(path, "config")
            # A run that stopped before it made anything leaves the directory free, as does a dry run.
            if shared and before["config"].get("dry_run") and not _has_cells_or_models(folder):
                outputs = []
            if outputs and (changes := _differences(before, identity, type(config))):
                raise UserError(f"{name} holds another run: {'; '.join(changes)}. Choose another --workdir.")
            # A sweep may gain a method.
            if outputs and identity["inputs"].keys() - before["inputs"].keys():
                files.write_json(path, "config", before | {"inputs": identity["inputs"] | before["inputs"]})
        elif outputs:
            raise UserError(
                f"{name} already has {outputs[0]}, not from an ec2_jax run. Choose another --workdir."
            )
        if not outputs:
            files.write_json(path, "config", identity)
        if not shared:
            yield
            return
        (folder / "cells").mkdir(exist_ok=True)  # An output, so that no other config can take the directory.
    yield


def _has_cells_or_models(folder: Path) -> bool:
    return (folder / "cells.json").exists() or any(
        any(folder.glob(f"{name}/*")) for name in ("cells", "models")
    )


def _differences(before: Mapping[str, Any], now: Mapping[str, Any], schema: type) -> list[str]:
    if before["command"] != now["command"]:
        return [f"the command was {before['command']}, now {now['command']}"]
    # Through the schema, which fills in the settings that an earlier release did not have.
    old, new = flatten(to_dict(from_dict(schema, before["config"]))), flatten(now["config"])
    free, axes = tuple(f".{key}" for key in _FREE_SETTINGS), getattr(schema, "AXES", ())
    # An input is its content, so it may move.
    settings = [key for key in new if not f".{key}".endswith(free) and key not in (*axes, *now["inputs"])]
    shared = before["inputs"].keys() & now["inputs"].keys()
    inputs = [
        key for key in before["inputs"] | now["inputs"] if key in shared or not key.startswith("module ")
    ]
    return [
        *(f"{key} was {old[key]!r}, now {new[key]!r}" for key in settings if old[key] != new[key]),
        *(f"{key} has changed" for key in inputs if before["inputs"].get(key) != now["inputs"].get(key)),
    ]


def _is_finished(folder: Path) -> bool:
    path = folder / "results.json"
    return path.exists() and all(
        (folder / name).exists() for name in files.read_json(path, "results")["products"]
    )


def write_results(folder: Path, command: str, config: Any, outcome: Outcome, seconds: float) -> None:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    versions |= {each.name: each.version for each in importlib.metadata.distributions(name="warp-lang")}
    environment: dict[str, Any] = {
        "versions": {"ec2_jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "hosts": hosts.count(),
        },
    }
    if hasattr(config, "training"):
        environment["hardware"]["precision"] = precision(config.training)
    protocol = flatten({**to_dict(config), **environment})
    about = Section(
        "This run", table=[("Setting", "Value"), *((key, str(value)) for key, value in protocol.items())]
    )
    files.write_text(folder / "report.html", render_report(f"ec2_jax {command}", [*outcome.sections, about]))
    if command == "sweep" or not (folder / metrics.FILE_NAME).exists():
        files.write_text(folder / metrics.FILE_NAME, json.dumps({"step": 0, **outcome.summary}) + "\n")
    products = ["report.html", *(path.relative_to(folder).as_posix() for path in outcome.products)]
    results = {"command": command, "summary": outcome.summary, "config": to_dict(config), **environment}
    # Last, because it marks the run as finished.
    files.write_json(
        folder / "results.json",
        "results",
        {**results, "seconds": round(seconds, 1), "products": products, **outcome.details},
    )
