"""Finds zarr replay buffers and opens their arrays, in a folder or in a zip file."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ec2_jax.data.sources.keys import natural_order
from ec2_jax.errors import UserError
from ec2_jax.storage import files

ENDS = "meta/episode_ends"
_DESCRIPTIONS = (".zarray", "zarr.json")  # In zarr's formats 2 and 3.


def find(path: Path) -> list[Path]:
    """`path` if it is a buffer, or else those directly in it."""
    if _is_buffer(path):
        return [path]
    return sorted(filter(_is_buffer, path.glob("[!.]*")), key=natural_order) if path.is_dir() else []


def open_arrays(buffer: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The arrays by name, and for each that cannot be decoded, the cause."""
    import zarr  # Slow, and other layouts need only `find`.

    store = (
        zarr.storage.LocalStore(buffer, read_only=True) if buffer.is_dir() else zarr.storage.ZipStore(buffer)
    )
    opened, undecodable = {}, {}
    for name, path, description in sorted(_descriptions(buffer), key=lambda each: natural_order(each[0])):
        if description.get("node_type") == "group":
            continue
        # zarr would run a pickle named as a codec. So it gets the very description that is checked here.
        if "pickle" in json.dumps([description.get(key) for key in ("compressor", "filters", "codecs")]):
            undecodable[name] = "pickles are never opened"
            continue
        try:
            opened[name] = zarr.Array.from_dict(zarr.storage.StorePath(store, path), description)
        except (ValueError, KeyError) as error:
            undecodable[name] = str(error)
    for name in undecodable.keys() & {ENDS, "data/action"}:
        raise UserError(f"Cannot read {name} of {buffer}: {undecodable[name]}. Save it as plain numbers.")
    return opened, undecodable


def _is_buffer(path: Path) -> bool:
    if path.is_dir():
        return any((path / ENDS / name).is_file() for name in _DESCRIPTIONS)
    if path.suffix.lower() not in (".zip", ".zarr") or not zipfile.is_zipfile(path):
        return False
    with files.reading(path), zipfile.ZipFile(path) as archive:
        return _top_folder(archive) is not None


def _top_folder(archive: zipfile.ZipFile) -> PurePosixPath | None:
    """zarr zips a buffer's contents, and a file manager its folder."""
    members = map(PurePosixPath, archive.namelist())
    tops = {each.parents[2] for each in members if each.name in _DESCRIPTIONS and each.parent.match(ENDS)}
    if len(tops) > 1:
        raise UserError(
            f"{archive.filename} holds {len(tops)} replay buffers. Unzip it, and give one of them."
        )
    return next(iter(tops), None)


def _descriptions(buffer: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each array's name, its path in the store, and its metadata."""
    if buffer.is_dir():
        for pattern in _DESCRIPTIONS:
            for path in buffer.glob(f"*/**/{pattern}"):
                name = path.parent.relative_to(buffer).as_posix()
                yield name, name, json.loads(path.read_bytes())
        return
    with zipfile.ZipFile(buffer) as archive:
        top = _top_folder(archive) or PurePosixPath()
        for member in map(PurePosixPath, archive.namelist()):
            if member.name in _DESCRIPTIONS and top in member.parent.parents:
                name = str(member.parent.relative_to(top))
                yield name, str(member.parent), json.loads(archive.read(str(member)))
