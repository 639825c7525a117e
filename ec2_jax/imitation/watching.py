"""Finds the objects in a policy's demonstrations, as it will find them in an episode."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import PolicyConfig
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.tracker_fitting import fit_tracker
from ec2_jax.models.tracking import Sightings
from ec2_jax.policy.landmarks import fit_layouts, no_layouts
from ec2_jax.policy.sight import Eye
from ec2_jax.policy.tracker import Tracker, follow
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage.cache import cached
from ec2_jax.storage.tensors import load_tree, save_tree

_FRAMES_PER_CALL = 64


def watched(
    backbone: Encoder, head: PolicyConfig, demonstrations: Sequence[Demonstration], fitted: Sequence[int]
) -> tuple[dict[str, Any], list[Demonstration]]:
    """What is learnt from the `fitted` ones, and all of them with each step's layout."""
    firsts = [next(iter(each.films[0]())) for each in demonstrations] if head.layout_scale else []
    landmarks, tracker, starts = None, None, no_layouts(len(demonstrations))
    if head.layout_scale and head.track:
        tracker = fit_tracker(backbone, [firsts[index] for index in fitted])
    elif head.layout_scale:
        landmarks, starts = fit_layouts(backbone, firsts, fitted)
    every = max(1, head.chunk // 2)  # A layout seldom changes.

    def watch(shown: Demonstration, start: np.ndarray) -> Demonstration:
        steps = len(shown.features)
        if not tracker:
            return dataclasses.replace(shown, layouts=np.tile(start, (steps, 1)))
        layout, found, frames = None, [], itertools.islice(shown.films[0](), 0, None, every)
        for group in itertools.batched(frames, _FRAMES_PER_CALL):  # noqa: B911
            # Policies for other methods and instructions watch the same frames with the same tracker.
            sightings = load_tree(cached("sightings", _write_sightings, backbone, tracker, group))
            for row in range(len(group)):
                layout = follow(tracker, Sightings(**{name: x[row] for name, x in sightings.items()}), layout)
                found.append(layout)
        return dataclasses.replace(shown, layouts=np.repeat(found, every, axis=0)[:steps])

    learnt = {"landmarks": landmarks, "tracker": tracker}
    shown = progress_bar("Watching the demonstrations", len(starts), map(watch, demonstrations, starts))
    return {name: value for name, value in learnt.items() if value}, list(shown)


def _write_sightings(path: Path, backbone: Encoder, tracker: Tracker, frames: Sequence[np.ndarray]) -> None:
    sightings = Eye(backbone, tracker, None)(frames).sightings
    assert sightings
    save_tree(path, sightings._asdict())
