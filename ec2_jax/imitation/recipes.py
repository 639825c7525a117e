"""The head's defaults that follow from the data. A setting that was given or changed stays."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from ec2_jax.config import PolicyConfig

_LOG = logging.getLogger(__name__)
_CHUNK_SECONDS, _LONGEST_CHUNK = 0.4, 8
_FRAMES_PER_FACTOR = 10_000
_FEW = 5
# Many demonstrations can teach a head to see for itself.
_AMPLE = {"head": "flow", "hidden": (384,) * 3, "keypoints": 32, "relative": True, "steps_factor": 4}
# So can many videos. They show the variety that blending would have to invent.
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
    "slip": 0.2,
    "keypoint_noise": 0.03,
}
FOR_SEVERAL_TASKS = {"film": True, "task_keypoints": True, "most_choices": 64}


class Amounts(NamedTuple):
    tasks: int
    demonstrations: int
    videos: int
    frames: int
    has_routine: bool = True  # In any task.

    def are_ample(self, head: PolicyConfig) -> bool:
        return 0 < head.ample_from <= (self.demonstrations + self.videos) / self.tasks

    @property
    def are_trackable(self) -> bool:
        """The tracker serves one scene, and a few tasks that each have enough demonstrations."""
        return self.tasks == 1 or (self.tasks <= _FEW and self.demonstrations >= _FEW * self.tasks)


def relies_on_tracking(head: PolicyConfig, data: Amounts) -> bool:
    return bool(head.layout_scale) and not head.keypoints and data.are_trackable and not data.are_ample(head)


def head_for(head: PolicyConfig, settled: Collection[str], fps: float | None, data: Amounts) -> PolicyConfig:
    wanted: dict[str, Any] = {}
    is_ample = data.are_ample(head)
    if data.videos and (is_ample or not data.are_trackable):
        wanted |= FOR_VIDEOS | (FOR_SEVERAL_TASKS if data.tasks > 1 else {})
        wanted["steps_factor"] = -(-data.frames // _FRAMES_PER_FACTOR)
    if is_ample:
        # Tracking takes as long as the backbone, and what it gives is the layout for a routine.
        wanted |= _AMPLE | ({} if data.has_routine else {"layout_scale": 0.0})
    changes = {
        name: value
        for name, value in wanted.items()
        if name not in settled and getattr(head, name) == getattr(PolicyConfig(), name)
    }
    if not (head.frame_scale or head.keypoints):  # A head that is meant to be blind stays so.
        changes.pop("keypoints", None)
    if changes:
        listed = ", ".join(f"policy.{name}={value}" for name, value in changes.items())
        _LOG.info("For %d demonstrations and %d videos: %s.", data.demonstrations, data.videos, listed)
    chunk = head.chunk or min(max(round(_CHUNK_SECONDS * (fps or 1e3)), 1), _LONGEST_CHUNK)
    return dataclasses.replace(head, chunk=chunk, **changes)
