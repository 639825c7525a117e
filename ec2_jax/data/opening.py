"""`open_dataset`: recognises a dataset's layout."""

import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ec2_jax.config import ReaderConfig, from_dict
from ec2_jax.data import hub
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.sources import buffers, folders, hdf5, videos
from ec2_jax.data.sources.base import Episodes, Source
from ec2_jax.errors import UserError
from ec2_jax.storage import files, remote


def open_dataset(path: files.PathLike, **reader: Any) -> Episodes:
    """Opens what `prepare` wrote, a dataset in a layout that it reads, or a LeRobot dataset's Hub id.

    `reader` takes the fields of `ReaderConfig`, such as `cameras=["front", "wrist"]` or `fps=5`.
    """
    lists = {name for name, value in vars(ReaderConfig()).items() if isinstance(value, tuple)}
    options = {
        name: [value] if name in lists and isinstance(value, str | int) else value
        for name, value in reader.items()
    }
    if not options and (remote.local(path) / files.MANIFESTS["dataset"]).is_file():
        return Dataset(_local(path))
    return open_source(path, from_dict(ReaderConfig, options))


def open_source(name: files.PathLike, config: ReaderConfig) -> Source:
    path = _local(name)
    if (path / files.MANIFESTS["dataset"]).is_file():
        raise UserError(f"{path} is already prepared. Use it as it is, with --data.")
    try:
        source = pkgutil.resolve_name(f"ec2_jax.data.sources.{_layout(path)}")(path, config)
    except UserError as error:
        if str(error).startswith("Cannot read"):
            _refuse_pointers(folders.listing(path) if path.is_dir() else [path])
        raise
    _refuse_pointers(source.files)
    return source


def _refuse_pointers(paths: Iterable[Path]) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    for path in paths:
        if path.stat().st_size < 200 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise UserError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` there.")


def _local(name: files.PathLike) -> Path:
    path = remote.local(name)
    if path.exists():
        return path.absolute()
    if hub.is_id(name):
        return hub.snapshot(str(name), "dataset")
    raise UserError(f"{path} does not exist. Check the path of the dataset.")


def _layout(path: Path) -> str:
    if (path / "meta/info.json").is_file():
        return "lerobot:LeRobot"
    if (path / "dataset" / files.MANIFESTS["dataset"]).is_file():
        raise UserError(f"{path} is a work directory. Give its dataset: {path / 'dataset'}")
    if (path / "dataset_info.json").is_file() or any(path.glob("[0-9]*/dataset_info.json")):
        return "rlds:Rlds"
    if found := buffers.find(path):
        if len(found) > 1:
            raise UserError(f"{path} holds {len(found)} replay buffers. Give one of them, such as {found[0]}")
        return "replay_buffer:ReplayBuffer"
    present = folders.listing(path) if path.is_dir() else [path]
    for marker in ("info.json", "dataset_info.json", files.MANIFESTS["dataset"]):
        if nested := [
            each
            for each in present
            if each.name == marker and (marker != "info.json" or each.parent.name == "meta")
        ]:
            folder = nested[0].parents[marker == "info.json"]
            raise UserError(f"{path} is not itself a dataset, but {folder} is. Give that folder.")
    if stores := [each for each in present if each.suffix.lower() in hdf5.SUFFIXES]:
        with hdf5.open_hdf5(stores[0]) as file:
            if "sim" in file:
                return "lorel:Lorel"
            if "data" in file:
                return "robomimic:Robomimic"
            if "observations" in file:
                return "aloha:Aloha"
    if any(each.suffix.lower() in videos.SUFFIXES or each.stem.lower() == "metadata" for each in present):
        return "videos:VideoFolder"
    raise UserError(
        f"{path} is not a dataset that ec2_jax reads. Give LeRobot, RLDS, LOReL, robomimic, LIBERO, ALOHA or "
        "Diffusion Policy data, or a folder of videos. Pickles and archives are never opened, but for a "
        "zipped replay buffer."
    )
