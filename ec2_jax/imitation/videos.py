"""The episodes without actions that a policy can learn from: those that show its demonstrations' scene."""

import collections
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.data.episodes import Episode
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.policy.core import Card

_LOG = logging.getLogger(__name__)
_RATE = 20  # Frames a second. Between closer ones a robot's motion is lost in the errors.
_LEAST_RATE = 2
_ASPECT_TOLERANCE = 0.03
_LEAST_LIKENESS = 0.33  # The simulators give 0.4 to 1 with one camera, and under 0.2 across two.
_MOST_REFERENCES = 64


def usable_videos(
    found: Sequence[tuple[Episode, Demonstration]],
    shown: Sequence[Demonstration],
    card: Card,
    backbone: Encoder,
) -> dict[int, Demonstration]:
    """By their places among those `found`, all at one rate. It logs why any is left out."""
    if not found:
        return {}
    references = np.stack([_look(backbone, each) for each in shown[:: -(-len(shown) // _MOST_REFERENCES)]])
    named = any(each.task for each in shown)
    kept, faults = {}, collections.defaultdict(list)
    for place, (episode, video) in enumerate(found):
        if fault := _fault(episode, video, card, named):
            faults[fault].append(episode.id)
        elif likeness(_look(backbone, video), references) < _LEAST_LIKENESS:
            faults["they show another scene or viewpoint. Film them with the robot's camera"].append(
                episode.id
            )
        else:
            # Actions for each frame. Where a rate is unknown, the two are taken to be the same.
            kept[place] = video, card.fps / episode.fps if card.fps and episode.fps else 1.0
    for fault, ids in faults.items():
        _LOG.warning("Leaving out %d video(s) without actions, such as %s: %s.", len(ids), ids[0], fault)
    stride = round(max(1, (card.fps or 0) / _RATE, *(steps for _, steps in kept.values())))
    return {place: _at_stride(video, steps, stride) for place, (video, steps) in kept.items()}


def _fault(episode: Episode, video: Demonstration, card: Card, named: bool) -> str:
    shapes = [episode.view(camera).frame(0).shape for camera in episode.cameras]
    aspects = [
        np.array([height / width for height, width, _ in each]) for each in (shapes, card.cameras.values())
    ]
    faults = {
        "they have no sentence to say their task. Prepare them with reader.sentence": named
        and not video.task,
        "they have other cameras than the demonstrations, or frames of another shape": (
            (len(shapes) > 1 and episode.cameras != list(card.cameras))
            or len(shapes) != len(card.cameras)
            or (np.abs(aspects[0] / aspects[1] - 1) > _ASPECT_TOLERANCE).any()
        ),
        f"they have under {_LEAST_RATE} frames a second": (episode.fps or _LEAST_RATE) < _LEAST_RATE,
        "they have one frame": len(video.features) < 2,
    }
    return next((fault for fault, applies in faults.items() if applies), "")


def _look(backbone: Encoder, shown: Demonstration) -> np.ndarray:
    """The first frame's grid of features."""
    grid = np.asarray(backbone.tracking_grids(next(iter(shown.films[0]())), backbone.config.image_size)[-1])
    return grid.reshape(-1, grid.shape[-1])


def likeness(cells: np.ndarray, references: np.ndarray) -> float:
    """Other objects change a few cells. Another camera, which would void the labels, changes most."""
    centre = references.mean((0, 1)) * (len(cells) > 1)
    ours, theirs = (
        x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9) for x in (cells - centre, references - centre)
    )
    return float(np.quantile((ours * theirs).sum(-1).max(0), 0.75))


def _at_stride(video: Demonstration, steps_per_frame: float, stride: int) -> Demonstration:
    frames = np.rint(np.arange(0, len(video.features) - 0.5, stride / steps_per_frame)).astype(int)
    no_actions = np.zeros((len(frames) * stride, 0), np.float32)
    return dataclasses.replace(video.resampled(frames, stride), actions=no_actions)
