"""Runs a policy's eyes over its demonstrations, as they will run over an episode."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import PolicyConfig
from ec2_jax.data.video import spanning_indices
from ec2_jax.imitation.demonstration import Demonstration, Film
from ec2_jax.imitation.tracker_fitting import fit_tracker
from ec2_jax.policy.landmarks import fit_layouts, no_layouts
from ec2_jax.policy.sight import Eye, Sight, fit_channels
from ec2_jax.policy.tracker import follow
from ec2_jax.runtime.progress import progress_bar

_FRAMES_PER_CALL = 64
_CHANNEL_EPISODES, _CHANNEL_FRAMES = 32, 4


def watched(
    backbone: Encoder, head: PolicyConfig, demonstrations: Sequence[Demonstration], fitted: Sequence[int]
) -> tuple[dict[str, Any], list[Demonstration]]:
    """What the eyes learn from the `fitted` ones, and all of them with each step's layout and grid."""
    firsts = [next(iter(each.films[0]())) for each in demonstrations]
    landmarks, tracker, channels, starts = None, None, None, no_layouts(len(firsts))
    if head.layout_scale and head.track:
        tracker = fit_tracker(backbone, [firsts[index] for index in fitted])
    elif head.layout_scale:
        landmarks, starts = fit_layouts(backbone, firsts, fitted)
    if head.keypoints:
        channels = fit_channels(backbone, list(_some_frames([demonstrations[index] for index in fitted])))
    main, other = Eye(backbone, tracker, channels), Eye(backbone, None, channels)
    every = max(1, head.chunk // 2)  # A layout seldom changes, so it is read twice a chunk.
    stride = 1 if channels else every

    def watch(shown: Demonstration, layout: Any) -> Demonstration:
        steps = len(shown.features)
        layouts, grids = np.tile(layout, (steps, 1)), None
        if tracker or channels:
            sight = _sight(main, shown.films[0], stride)
        if tracker:
            layout, found = None, []
            for row in range(0, len(sight.features), every // stride):
                layout = follow(tracker, jax.tree.map(lambda x, row=row: x[row], sight.sightings), layout)
                found.append(layout)
            layouts = np.repeat(found, every, axis=0)[:steps]
        if channels:
            grids = np.stack([sight.grid, *(_sight(other, film, 1).grid for film in shown.films[1:])], axis=1)  # type: ignore[list-item]
        return dataclasses.replace(shown, layouts=layouts, grids=grids)

    learnt = {"landmarks": landmarks, "tracker": tracker, "channels": channels}
    shown = progress_bar("Watching the demonstrations", len(starts), map(watch, demonstrations, starts))
    return {name: value for name, value in learnt.items() if value}, list(shown)


def _sight(eye: Eye, film: Film, stride: int) -> Sight:
    groups = itertools.batched(itertools.islice(film(), 0, None, stride), _FRAMES_PER_CALL)  # noqa: B911
    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(eye, groups))


def _some_frames(demonstrations: Sequence[Demonstration]) -> Iterator[np.ndarray]:
    for index in np.unique(spanning_indices(len(demonstrations), _CHANNEL_EPISODES)):
        shown = demonstrations[index]
        for film in shown.films:
            yield from itertools.islice(film(), 0, None, -(-len(shown.features) // _CHANNEL_FRAMES))
