"""Atomic writes, digests, checksums and versioned JSON."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ec2_jax.errors import UserError
from ec2_jax.runtime.parallel import cores, map_ahead
from ec2_jax.storage.migrations import upgrade

PathLike = str | os.PathLike[str]

# Raising one of these needs a step in `migrations`, and a test of it.
FORMAT_VERSIONS = {"dataset": 1, "model": 2, "policy": 5, "driver": 1, "config": 8, "results": 1}
# The file that describes each kind of folder.
MANIFESTS = {
    "dataset": "ec2_jax.json",
    "model": "model.json",
    "policy": "policy.json",
    "driver": "driver.json",
}
_JSON_BYTES = 2**28  # The largest of ours is a video policy's, at about 13 kB a demonstration.
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def atomically(destination: Path) -> Iterator[Path]:
    """Yields a path for a file or folder that becomes `destination` only once it is whole.

    The caller holds a lock on `destination`, so anything at the yielded path is a killed run's.
    """
    partial = destination.with_name(f".{destination.name}.partial")
    with needing_space(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)
        try:
            yield partial
            partial.replace(destination)
        finally:
            _remove(partial)


@contextlib.contextmanager
def needing_space(path: PathLike) -> Iterator[None]:
    """Names the place when the disk fills: the error of a failed `write` has no path."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise _full_disk(error.filename or path) from error


def _full_disk(path: PathLike) -> UserError:
    return UserError(
        f"Cannot write {path}: no space is left. Free some and run again, or use another disk: "
        "--workdir sets where results go, and EC2_JAX_CACHE where the cache does."
    )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _header(kind: str) -> dict[str, Any]:
    return {"format": f"ec2_jax.{kind}", "version": FORMAT_VERSIONS[kind]}


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({**_header(kind), **content}, indent=1, allow_nan=False) + "\n")


def write_json_rows(path: Path, kind: str, name: str, rows: Iterable[Any]) -> None:
    """For a long list, with a row on each line."""
    lines = ",\n".join(json.dumps(row, allow_nan=False, separators=(",", ":")) for row in rows)
    write_text(path, f'{json.dumps(_header(kind))[:-1]}, "{name}": [\n{lines}\n]}}\n')


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """Reads what `write_json` wrote, refusing other files and newer versions."""
    with reading(path):
        if not path.is_file() or path.stat().st_size > _JSON_BYTES:
            raise UserError(f"{path} is not a file of at most {_JSON_BYTES >> 20} MB. Check the path.")
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or content.pop("format", None) != _header(kind)["format"]:
        raise UserError(f"{path} is not an ec2_jax {kind} file. Choose another path.")
    if (version := content.pop("version", None)) not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise UserError(f"{path} has format version {version}. Upgrade ec2_jax to read it.")
    with reading(path):
        return upgrade(kind, version, content)


def write_manifest(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_json(folder / MANIFESTS[kind], kind, content)


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    if not folder.exists():
        raise UserError(f"{folder} does not exist. Check the path of the {kind}.")
    if not (path := folder / MANIFESTS[kind]).is_file():
        raise UserError(f"{folder} is not an ec2_jax {kind}. Give the folder that holds {path.name}.")
    return read_json(path, kind)


@contextlib.contextmanager
def reading(path: PathLike, naming: bool = False) -> Iterator[None]:
    """Names the file when a library fails to parse it; each library has its own exceptions.

    With `naming`, our own errors get the name too, unless they begin with it.
    """
    try:
        yield
    except UserError as error:
        if naming and not str(error).startswith(str(path)):
            raise type(error)(f"{path}: {error}") from None
        raise
    except Exception as error:
        raise UserError(f"Cannot read {path}: {brief(error)}. Check that the file is whole.") from error


def brief(error: Exception) -> str:
    """Some libraries put pages of detail in a message."""
    return textwrap.shorten(str(error), 300, placeholder=" ...").rstrip(".")


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Names the file when a library that raises no `OSError` fails to write it."""
    try:
        yield
    except UserError:
        raise
    except (ValueError, RuntimeError) as error:
        if any(os.strerror(number) in str(error) for number in _NO_SPACE):
            raise _full_disk(path) from error
        raise UserError(
            f"Cannot write {path}: {brief(error)}. Check the free space, then run again."
        ) from error


def checksums(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Each file's SHA-256, by its path within `folder`."""
    return {path.relative_to(folder).as_posix(): _sha256(path) for path in sorted(paths)}


def check_checksum(path: Path, expected: str, remedy: str) -> None:
    if not path.is_file():
        raise UserError(f"{path} is missing. {remedy}")
    if _sha256(path) != expected:
        raise UserError(f"{path} is damaged or cut short: it does not match its checksum. {remedy}")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def digest_arrays(arrays: Iterable[Any]) -> str:
    return digest_value([[array.shape, hashlib.sha256(array.tobytes()).hexdigest()] for array in arrays])


def digest_files(paths: Iterable[Path]) -> str:
    """Reads them once in a process, unless one changes."""
    stats = ((path, path.stat()) for path in sorted(paths))
    return _digest_files(tuple((path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in stats))


@functools.lru_cache(maxsize=64)
def _digest_files(stamped: tuple[tuple[Any, ...], ...]) -> str:
    return digest_value(list(map_ahead(_sha256, [path for path, *_ in stamped], cores())))


def digest_folder(folder: Path) -> str:
    """Ignores hidden files, which file managers leave behind."""
    return digest_files(path for path in folder.rglob("[!.]*") if path.is_file())
