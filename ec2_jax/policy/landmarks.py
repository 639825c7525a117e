"""The layout of an episode's first frame alone, as under `policy.track=false` and in formats 2 and 3.

Ten demonstrations cannot teach a head where things are from pooled features, which bend with position.
A landmark's shift in the image is nearly linear in it, and the few things that differ between starts
move all the landmarks. The layout is those few values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.models.matching import Maps, match

Landmarks = Mapping[str, Any]  # A reference frame, and each chosen cell's mean shift, modes and weight.

MOST_PIXELS = 128  # Matching costs the fourth power of the side.
MOST_VALUES = 6
_ROUNDS = 6
_SURE_IN = 0.9  # The share of the demonstrations in which a landmark must be found.
PRECISION = 0.1  # Of a match, in cells.
REACH = 4  # Deviations of the demonstrations' layouts. Beyond that, a reading is a mistake.


def fit_layouts(
    backbone: Encoder, frames: Sequence[np.ndarray], fitted: Sequence[int]
) -> tuple[Landmarks | None, Float[np.ndarray, "batch layout"]]:
    """The landmarks of the `fitted` first frames, and all the frames' layouts."""
    reference, rows = frames[fitted[0]], list(fitted)
    shifts, sure = _follow(backbone, backbone.tracking_grids(reference, MOST_PIXELS), frames)
    if (landmarks := _fit(shifts[rows], sure[rows])) is None:
        return None, no_layouts(len(frames))
    return {"reference": reference, **landmarks}, _read_all(landmarks, shifts, sure)


def no_layouts(count: int) -> Float[np.ndarray, "batch 0"]:
    return np.zeros((count, 0), np.float32)


def layout_reader(
    landmarks: Landmarks | None, backbone: Encoder
) -> Callable[[Sequence[np.ndarray]], Float[np.ndarray, "batch layout"]]:
    """From first frames to their layouts. The reference is encoded once, since a robot waits for this."""
    if landmarks is None:
        return lambda frames: no_layouts(len(frames))
    cells = backbone.tracking_grids(landmarks["reference"], MOST_PIXELS)
    return lambda frames: _read_all(landmarks, *_follow(backbone, cells, frames))


def _fit(shifts: Float[np.ndarray, "batch cell 2"], sure: Bool[np.ndarray, "batch cell"]) -> Landmarks | None:
    """None if no cell both moves and can be followed."""
    seen = np.maximum(sure.sum(0), 1)[:, None]
    mean = (shifts * sure[..., None]).sum(0) / seen
    moves = np.where(sure[..., None], shifts - mean, 0)
    cells = np.flatnonzero((sure.mean(0) >= _SURE_IN) & (moves.std(0).max(-1) > PRECISION))
    # Two demonstrations are left over, so that a landmark that fits no mode shows it.
    rank = min(MOST_VALUES, len(shifts) - 2, len(cells))
    if rank < 1:
        return None

    moves, sure, weights = moves[:, cells], sure[:, cells, None], np.ones(len(cells))
    for _ in range(_ROUNDS):
        codes, sizes, _ = np.linalg.svd((moves * weights[:, None]).reshape(len(shifts), -1), False)
        modes = np.tensordot(codes[:, :rank], moves, (0, 0))
        explained = np.tensordot(codes[:, :rank], modes, 1)
        moves = np.where(sure, moves, explained)
        weights = 1 / np.sqrt(PRECISION**2 + np.square(moves - explained).sum(-1).mean(0))
    # Each value's deviation over the demonstrations. Depth shows little and matters as much, so not in full.
    deviations = (sizes[:rank] / sizes[0]) ** 0.5
    fitted = {"mean": mean[cells], "modes": modes / len(shifts) ** 0.5, "weights": weights}
    return {"cells": cells, "deviations": deviations, **fitted}


def _follow(backbone: Encoder, cells: Maps, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
    matches = [match(cells, backbone.tracking_grids(frame, MOST_PIXELS)) for frame in frames]
    return [np.array(each) for each in zip(*matches, strict=True)]


def _read_all(
    landmarks: Landmarks, shifts: np.ndarray, sure: np.ndarray
) -> Float[np.ndarray, "batch layout"]:
    own = zip(shifts[:, landmarks["cells"]], sure[:, landmarks["cells"]], strict=True)
    return np.array([_read(landmarks, *each) for each in own], np.float32)


def _read(
    landmarks: Landmarks, shifts: Float[np.ndarray, "cell 2"], sure: Bool[np.ndarray, "cell"]
) -> Float[np.ndarray, "layout"]:
    """Least squares, in which a landmark that disagrees with the rest loses its say."""
    modes, moves, trust = landmarks["modes"], shifts - landmarks["mean"], 1.0
    for _ in range(_ROUNDS):
        weighted = modes * (landmarks["weights"] ** 2 * (sure + 1e-3) * trust)[:, None]
        normal = np.tensordot(weighted, modes, ((1, 2), (1, 2))) + 1e-2 * np.eye(len(modes))
        code = np.linalg.solve(normal, np.tensordot(weighted, moves, 2))
        misses = np.square(moves - np.tensordot(code, modes, 1)).sum(-1) * landmarks["weights"] ** 2
        trust = 1 / (1 + misses / 4) ** 2
    return code.clip(-REACH, REACH) * landmarks["deviations"]
