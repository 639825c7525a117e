"""The head's defaults that follow from the data. A setting that was given, or is not at its default, stays."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ec2_jax.config import PolicyConfig
from ec2_jax.imitation.demonstration import Demonstration

_LOG = logging.getLogger(__name__)
_CHUNK_SECONDS, _LONGEST_CHUNK = 0.4, 8
_FRAMES_PER_FACTOR = 10_000
# Many demonstrations can teach a head to see for itself.
_AMPLE = {"head": "flow", "hidden": (384,) * 3, "keypoints": 32, "relative": True, "steps_factor": 4}
# So can many videos. They show the variety that blending and drifting would have to invent.
FOR_VIDEOS = {
    "hidden": (256,) * 3,
    "keypoints": 16,
    "relative": True,
    "frame_scale": 0.0,
    "proprio_scale": 1.0,
    "gpt_scale": 0.0,
    "layout_scale": 0.0,
    "blend": 0.0,
    "drift": 0.0,
}
FOR_SEVERAL_TASKS = {"film": True, "task_keypoints": True, "most_choices": 64}


def head_for(
    head: PolicyConfig,
    settled: Collection[str],
    fps: float | None,
    demonstrations: Sequence[Demonstration],
    videos: Sequence[Demonstration],
) -> PolicyConfig:
    episodes = [*demonstrations, *videos]
    tasks = len({each.task for each in episodes})
    wanted: dict[str, Any] = {}
    if videos:
        wanted |= FOR_VIDEOS | (FOR_SEVERAL_TASKS if tasks > 1 else {})
        wanted["steps_factor"] = -(-sum(len(each.features) for each in episodes) // _FRAMES_PER_FACTOR)
    if 0 < head.ample_from <= len(episodes) / tasks:
        wanted |= _AMPLE
    changes = {
        name: value
        for name, value in wanted.items()
        if name not in settled and getattr(head, name) == getattr(PolicyConfig(), name)
    }
    if not (head.frame_scale or head.keypoints):  # A head that is meant to be blind stays so.
        changes.pop("keypoints", None)
    if changes:
        listed = ", ".join(f"policy.{name}={value}" for name, value in changes.items())
        _LOG.info("For %d demonstrations and %d videos: %s.", len(demonstrations), len(videos), listed)
    chunk = head.chunk or int(np.clip(round(_CHUNK_SECONDS * (fps or 1e3)), 1, _LONGEST_CHUNK))
    return dataclasses.replace(head, chunk=chunk, **changes)
