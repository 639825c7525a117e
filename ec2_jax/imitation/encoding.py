"""Takes a policy's episodes through the backbone, once, and leaves their pixels and features on disk."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.backbones.features import features_of_some
from ec2_jax.data.episodes import Episode, Film, Frame
from ec2_jax.data.features import Clip, Features, read_features, write_features
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.video import spanning_indices
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.policy.sight import Channels, Eye, fit_channels
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage.cache import cached

Frames = Int[np.ndarray, "time"]

_CHANNEL_EPISODES, _CHANNEL_FRAMES = 32, 4


class Lesson(NamedTuple):
    clip: Clip  # The main camera's.
    demonstration: Demonstration


class Entry(NamedTuple):
    """An episode of a dataset, whose frames are read again each time that they are wanted."""

    dataset: Dataset
    number: int
    task: str
    frames: Frames  # Those of the stored episode that are used.
    episode: Episode

    @classmethod
    def of(cls, dataset: Dataset, number: int, task: str, episode: Episode) -> "Entry":
        return cls(dataset, number, task, np.arange(0), episode).at(np.arange(len(episode)))

    @property
    def length(self) -> int:
        return len(self.frames)

    def at(self, frames: Frames) -> "Entry":
        """With only these frames. The others are neither decoded nor given grids."""
        film = functools.partial(_film, self.dataset, self.number, frames)
        episode = _with_films(self.episode, lambda camera: functools.partial(film, camera))
        return self._replace(frames=frames, episode=episode)


def _with_films(episode: Episode, film: Callable[[str], Film]) -> Episode:
    others = {camera: film(camera) for camera in episode.other_cameras}
    return dataclasses.replace(episode, images=film(episode.camera), other_cameras=others)


def _stored(dataset: Dataset, number: int, frames: Frames) -> Episode:
    episode = dataset[number]
    pictures: Any = episode.films
    return _with_films(episode, lambda camera: [pictures[camera][frame] for frame in frames])


def _film(dataset: Dataset, number: int, frames: Frames, camera: str) -> Iterator[Frame]:
    return _stored(dataset, number, frames).view(camera).stream()


def channels_of(backbone: Encoder, entries: Sequence[Entry]) -> Channels:
    frames = [
        frame
        for entry in map(entries.__getitem__, np.unique(spanning_indices(len(entries), _CHANNEL_EPISODES)))
        for view in map(entry.episode.view, entry.episode.cameras)
        for frame in itertools.islice(view.stream(), 0, None, -(-entry.length // _CHANNEL_FRAMES))
    ]
    return fit_channels(backbone, frames)


def encoded(entries: Sequence[Entry], backbone: Encoder, channels: Channels | None) -> list[Lesson]:
    """With `channels` they get their grids too. Without, pre-training may have cached all that they need."""
    lessons = []
    for dataset, group in itertools.groupby(entries, lambda each: each.dataset):
        own = list(group)
        if channels:
            inputs = dataset, [(each.number, each.frames) for each in own], backbone.for_datasets(), channels
            features = read_features(cached("grids", _write_grids, *inputs))
            numbers = list(range(len(own)))
        else:
            features, numbers = features_of_some(dataset, backbone, [each.number for each in own])
        views = collections.defaultdict(list)
        for clip in features.clips:
            views[clip.index].append(clip)
        lessons += [_lesson(each, features, views[n], channels) for each, n in zip(own, numbers, strict=True)]
    return lessons


def _write_grids(
    path: Path, dataset: Dataset, wanted: list[tuple[int, Frames]], backbone: Encoder, channels: Channels
) -> None:
    eye = Eye(backbone, None, channels)
    episodes = progress_bar("Encoding frames", len(wanted), (_stored(dataset, *each) for each in wanted))
    write_features(path, episodes, lambda frames: ((sight := eye(frames)).features, sight.grid))


def _lesson(entry: Entry, features: Features, views: Sequence[Clip], channels: Channels | None) -> Lesson:
    episode, stored = entry.episode, [clip.camera for clip in views]
    order = list(map(stored.index, episode.cameras))

    def by_camera(table: np.ndarray) -> np.ndarray:
        rows = np.asarray(table)[views[0].first_row :][: len(views) * views[0].length]
        blocks = rows.reshape(len(views), views[0].length, -1)
        if not (channels or np.array_equal(entry.frames, range(views[0].length))):  # Pre-training's has all.
            blocks = blocks[:, entry.frames]
        return blocks if order == sorted(order) else blocks[order]

    main, *others = by_camera(features.rows)
    grids = None
    if channels:
        width = channels["matrix"].shape[1]
        grids = by_camera(features.grids).reshape(len(views), entry.length, -1, width).swapaxes(0, 1)
    proprio, actions = (
        np.zeros((entry.length, 0), np.float32) if table is None else table
        for table in (episode.proprio, episode.actions)
    )
    films = [episode.view(camera).stream for camera in episode.cameras]
    shown = Demonstration(
        entry.task, episode.instructions, films, main, proprio, actions, others, grids=grids
    )
    return Lesson(views[0], shown)
