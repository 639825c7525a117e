"""A user's dataset into ours: on every core, in bounded memory, and resuming."""

import dataclasses
import logging
import shutil
from pathlib import Path
from typing import cast

from ec2_jax.config import to_dict
from ec2_jax.data import limits
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.opening import open_dataset
from ec2_jax.data.rlds import Dataset, DatasetWriter
from ec2_jax.data.sources.base import Source
from ec2_jax.data.video import shrink
from ec2_jax.errors import UserError
from ec2_jax.runtime.parallel import cores, map_ahead
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage import files
from ec2_jax.storage.cache import cached

_LOG = logging.getLogger(__name__)


def convert(source: Source, destination: Path, image_size: int, workers: int) -> None:
    """The caller holds a lock on `destination`, which appears only once it is whole."""
    # Named by what goes into it, so that shards of a source that has since been mended are not reused.
    identity = files.digest_value([source.digest(), to_dict(source.config), image_size])
    unfinished = destination.with_name(f".{destination.name}.unfinished")
    folder = unfinished / identity
    if unfinished.exists() and not folder.exists():
        shutil.rmtree(unfinished)
    folder.mkdir(parents=True, exist_ok=True)

    writer = DatasetWriter(folder, source.fullest())
    records = map_ahead(
        lambda index: writer.serialise(index, encoded(source[index], image_size)),
        range(writer.written, len(source)),
        workers or cores(),
    )
    records = progress_bar(f"Reading {source.path.name}", len(source), records, initial=writer.written)
    writer.write(records, source.columns)
    folder.rename(destination)
    unfinished.rmdir()


def encoded(episode: Episode, image_size: int) -> Episode:
    """With its frames as PNGs, whose shorter side is at most `image_size`."""
    films: dict[str, list[bytes]] = {}
    native_shapes, size = {}, 0
    for camera in episode.cameras:
        film = films[camera] = []
        for frame in episode.view(camera).stream():
            film.append(encode_png(shrink(frame, image_size)))
            if (size := size + len(film[-1])) > limits.STORED_BYTES:
                raise UserError(f"Episode {episode.id} takes more than 2 GB. Cut it, or lower image_size.")
        if min(frame.shape[:2]) > image_size:
            native_shapes[camera] = frame.shape
    if len(set(map(len, films.values()))) > 1:
        counts = ", ".join(f"{camera} {len(film)}" for camera, film in films.items())
        raise UserError(
            f"The cameras of episode {episode.id} differ in their frames: {counts}. Trim them to match."
        )
    main = films.pop(episode.camera)
    return dataclasses.replace(episode, images=main, other_cameras=films, native_shapes=native_shapes)


def prepared(path: str, image_size: int, workers: int) -> Dataset:
    """What `--data` names. A dataset in another layout is prepared into the cache, with default settings."""
    source = open_dataset(path)
    if not isinstance(source, Source):
        return cast(Dataset, source)
    _LOG.info("%s", "\n".join(source.describe()))

    def build(folder: Path, source: Source, image_size: int) -> None:
        convert(source, folder, image_size, workers)

    # Its name may be part of its episodes' ids.
    return Dataset(cached("prepared", build, source, image_size, given=source.path.name), label=path)
