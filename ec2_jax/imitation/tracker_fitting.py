"""Chooses what a policy tracks, from its demonstrations' first frames and without any label."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.data.video import spanning_indices
from ec2_jax.models.matching import describe, match
from ec2_jax.models.tracking import Sightings, cell_places, find
from ec2_jax.policy.landmarks import MOST_PIXELS, MOST_VALUES, PRECISION
from ec2_jax.policy.tracker import DOUBT, Tracker
from ec2_jax.runtime.compiling import in_float32

Frames = Float[np.ndarray, "frame cell channel"]

_MOST_FRAMES = 32
_LANDMARKS = 160  # Always this many, some with no weight, so that all policies share one compiled program.
_ANCHORS = 128
_LEAST_GAIN, _SHARE_OF_BEST_GAIN = 0.01, 0.4
_SURE_IN = 0.7  # The share of the frames in which a landmark must be found.
_SHARING = 0.7  # In cells: how far a landmark's vote carries.
_STILL = 0.9  # The likeness to itself that a cell of the background keeps.
_NEAR = 6  # In cells. Nearer things shift more when the camera moves, so only background nearby counts.
_LEAST_BACKGROUND = 0.02  # Of the frame.

_describe, _find = jax.jit(in_float32(describe)), jax.jit(in_float32(find))


def fit_tracker(backbone: Encoder, frames: Sequence[np.ndarray]) -> Tracker | None:
    """None if nothing both differs between the starts and can be followed."""
    chosen = spanning_indices(len(frames), min(len(frames), _MOST_FRAMES))
    maps = [backbone.tracking_grids(frames[index], MOST_PIXELS) for index in chosen]
    centres = [
        np.mean([each[level] for each in maps], (0, 1, 2))[None, None] for level in range(len(maps[0]))
    ]
    described = np.array([_describe(each, centres) for each in maps])
    typical = int(np.tensordot(described, described.sum(0), 2).argmax())
    likeness = (described * described[typical]).sum(-1)
    cells = _moving_cells(
        described, typical, likeness, np.array([match(maps[typical], m).sure for m in maps])
    )
    # Two demonstrations are left over, so that a landmark that fits no mode shows it.
    if (rank := min(MOST_VALUES, len(maps) - 2, len(cells))) < 1:
        return None

    real = np.arange(_LANDMARKS) < len(cells)
    search = _search(described[typical], np.resize(cells, _LANDMARKS), real, likeness)
    search["usual_camera"] = np.median(_sightings(search, described).camera, axis=0)
    for _ in range(2):
        search["landmarks"]["templates"] = _mean_templates(search, described)
    seen = _sightings(search, described)
    usual = np.median(np.delete(seen.peaks, typical, axis=0), axis=0)
    modes = _modes(seen.shifts, (seen.peaks > usual - DOUBT) & real, rank)
    levels = {str(level): centre for level, centre in enumerate(centres)}
    return modes | {"search": search, "centres": levels, "usual": usual, "weights": modes["weights"] * real}


def _moving_cells(
    described: Frames, typical: int, likeness: np.ndarray, sure: Bool[np.ndarray, "frame cell"]
) -> Int[np.ndarray, "landmark"]:
    """Those that most frames match far better elsewhere than in place. Background gains only when covered."""
    best = np.array([(described[typical] @ frame.T).max(1) for frame in described])
    gains = np.median(best - likeness, axis=0) * (sure.mean(0) >= _SURE_IN)
    cells = np.argsort(-gains, kind="stable")
    cells = cells[gains[cells] > max(_SHARE_OF_BEST_GAIN * gains.max(), _LEAST_GAIN)]
    return cells[spanning_indices(len(cells), min(len(cells), _LANDMARKS))]


def _search(
    reference: np.ndarray, cells: np.ndarray, real: np.ndarray, likeness: np.ndarray
) -> dict[str, Any]:
    side = round(len(reference) ** 0.5)
    places = cell_places(side)
    distances = np.square(places[:, None] - places[cells]).sum(-1)
    sharing = np.exp(-distances[cells] / 2 / _SHARING**2) * real
    background = np.exp(-distances.min(1) / 2 / _NEAR**2) * (np.quantile(likeness, 0.1, axis=0) > _STILL)
    background *= background.mean() > _LEAST_BACKGROUND
    # Every other cell, so that they spread twice as far.
    anchors = np.resize(np.argsort(-background * (places.sum(1) % 2), kind="stable"), _ANCHORS)
    weighted = (background[:, None] * reference).astype(np.float32)
    return {
        "landmarks": {"templates": reference[cells], "places": places[cells].astype(np.int32)},
        "anchors": {"templates": weighted[anchors], "places": places[anchors].astype(np.int32)},
        "sharing": (sharing / sharing.sum(1, keepdims=True)).astype(np.float32),
        "usual_camera": np.zeros(2, np.float32),
    }


def _sightings(search: dict[str, Any], described: Frames) -> Sightings:
    return Sightings(*map(np.array, zip(*(_find(search, frame) for frame in described), strict=True)))


def _mean_templates(search: dict[str, Any], described: Frames) -> Float[np.ndarray, "landmark channel"]:
    """Each landmark as all the frames show it, which averages away what stood behind it."""
    seen, side = _sightings(search, described), round(described.shape[1] ** 0.5)
    found = (search["landmarks"]["places"] + seen.shifts + seen.camera[:, None]).clip(0, side - 1)
    tents = (1 - np.abs(found[:, :, None] - cell_places(side))).clip(0).prod(-1)
    total = ((tents * seen.peaks[..., None] ** 2).astype(np.float32) @ described).sum(0)
    return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12)


def _modes(
    shifts: Float[np.ndarray, "frame landmark 2"], good: Bool[np.ndarray, "frame landmark"], rank: int
) -> dict[str, np.ndarray]:
    """The few ways in which the landmarks move together. Poor matches are filled in from the good ones."""
    mean = (shifts * good[..., None]).sum(0) / np.maximum(good.sum(0), 1)[:, None]
    moves, weights = np.where(good[..., None], shifts - mean, 0), np.ones(len(mean))
    for count in np.minimum((1, 2, 3, rank, rank, rank), rank):
        codes, sizes, _ = np.linalg.svd((moves * weights[:, None]).reshape(len(shifts), -1), False)
        modes = np.tensordot(codes[:, :count], moves, (0, 0))
        explained = np.tensordot(codes[:, :count], modes, 1)
        moves = np.where(good[..., None], moves, explained)
        weights = 1 / np.sqrt(PRECISION**2 + np.square(moves - explained).sum(-1).mean(0))
    # Depth shows little and matters as much, so the values' sizes are not kept in full.
    deviations = np.maximum(sizes[:rank] / max(sizes[0], 1e-9), 1e-6) ** 0.5
    return {"mean": mean, "modes": modes / len(shifts) ** 0.5, "weights": weights, "deviations": deviations}
