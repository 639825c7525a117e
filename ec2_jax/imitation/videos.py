"""The episodes without actions that a policy can learn from, and has something to gain from."""

import collections
import logging
from collections.abc import Callable, Sequence

import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import PolicyConfig
from ec2_jax.data.episodes import Frame
from ec2_jax.imitation.encoding import Entry
from ec2_jax.imitation.recipes import Amounts, relies_on_tracking
from ec2_jax.imitation.routines import routine_tasks
from ec2_jax.policy.core import Card

_LOG = logging.getLogger(__name__)
_RATE = 20  # Frames a second. Between closer ones a robot's motion is lost in the errors.
_LEAST_RATE = 2
_ASPECT_TOLERANCE = 0.03
_LEAST_LIKENESS = 0.33  # The simulators give 0.4 to 1 with one camera, and under 0.2 across two.
_MOST_REFERENCES = 64
_ELSEWHERE = "they show another scene or viewpoint. Film them with the robot's camera"


def usable_videos(
    found: Sequence[Entry], shown: Sequence[Entry], card: Card, backbone: Encoder
) -> tuple[list[Entry], int]:
    """They come at one frame rate, with its number of actions for each frame. It logs why any is left out."""
    if not found:
        return [], 1
    references = shown[:: -(-len(shown) // _MOST_REFERENCES)]
    likeness = _likeness(backbone, [each.episode.frame(0) for each in references])
    named = any(each.task for each in shown)
    kept, faults = [], collections.defaultdict(list)
    for video in found:
        episode = video.episode
        firsts = [episode.view(camera).frame(0) for camera in episode.cameras]
        if fault := _fault(video, firsts, card, named):
            faults[fault].append(episode.id)
        elif likeness(firsts[0]) < _LEAST_LIKENESS:
            faults[_ELSEWHERE].append(episode.id)
        else:
            # Actions for each frame. Where a rate is unknown, the two are taken to be the same.
            kept.append((video, card.fps / episode.fps if card.fps and episode.fps else 1.0))
    for fault, ids in faults.items():
        _LOG.warning("Leaving out %d video(s) without actions, such as %s: %s.", len(ids), ids[0], fault)
    stride = round(max(1, (card.fps or 0) / _RATE, *(steps for _, steps in kept)))
    return [
        video.at(np.rint(np.arange(0, video.length - 0.5, stride / steps)).astype(int))
        for video, steps in kept
    ], stride


def amounts(shown: Sequence[Entry], videos: Sequence[Entry]) -> Amounts:
    both = *shown, *videos
    tasks, frames = len({each.task for each in both}), sum(each.length for each in both)
    return Amounts(tasks, len(shown), len(videos), frames, bool(routine_tasks(shown)))


def worth_imitating(
    videos: list[Entry], shown: Sequence[Entry], head: PolicyConfig, enough: int
) -> list[Entry]:
    """A head that tracks objects learns a routine from a few demonstrations more exactly than from labels."""
    counts = collections.Counter(each.task for each in shown)
    taught = {task for task in routine_tasks(shown) if 0 < enough <= counts[task]}
    needed = [each for each in videos if each.task not in taught]
    if len(needed) == len(videos) or not relies_on_tracking(head, amounts(shown, needed)):
        return videos
    _LOG.info(
        "Not imitating %d videos: their tasks' demonstrations follow one routine, which is learnt more "
        "exactly without them. To imitate them anyway, set videos.enough_demonstrations=0.",
        len(videos) - len(needed),
    )
    return needed


def _fault(video: Entry, firsts: Sequence[Frame], card: Card, named: bool) -> str:
    episode, shapes = video.episode, [frame.shape for frame in firsts]
    aspects = [[height / width for height, width, _ in each] for each in (shapes, card.cameras.values())]
    cameras = ", ".join(card.cameras)
    faults = {
        "they have no sentence to say their task. Prepare them with reader.sentence": named
        and not video.task,
        f"they have the cameras {', '.join(episode.cameras)}, and the demonstrations have {cameras}": (
            len(shapes) != len(card.cameras) or (len(shapes) > 1 and episode.cameras != list(card.cameras))
        ),
        "their frames have another shape than the demonstrations'. Crop them to the same aspect ratio": any(
            abs(own / theirs - 1) > _ASPECT_TOLERANCE for own, theirs in zip(*aspects, strict=False)
        ),
        f"they have under {_LEAST_RATE} frames a second": (episode.fps or _LEAST_RATE) < _LEAST_RATE,
        "they have one frame": video.length < 2,
    }
    return next((fault for fault, applies in faults.items() if applies), "")


def _likeness(backbone: Encoder, references: Sequence[Frame]) -> Callable[[Frame], float]:
    """Other objects change a few cells. Another camera, which would void the labels, changes most."""

    def cells(frame: Frame) -> np.ndarray:
        grid = np.asarray(backbone.tracking_grids(frame, backbone.config.image_size)[-1])
        return grid.reshape(-1, grid.shape[-1])

    def directions(grids: np.ndarray) -> np.ndarray:
        centred: np.ndarray = grids - centre
        return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-9)

    def likeness(frame: Frame) -> float:
        cosines: np.ndarray = theirs @ directions(cells(frame))[..., None]
        nearest: np.ndarray = cosines.max(1)
        return float(np.quantile(nearest, 0.75))

    theirs = np.stack(list(map(cells, references)), axis=1)
    centre = theirs.mean((0, 1)) * (len(theirs) > 1)
    theirs = directions(theirs)
    return likeness
