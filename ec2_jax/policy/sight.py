"""All that a policy takes from a frame, in one pass through the backbone."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.models.matching import describe
from ec2_jax.models.tracking import Sightings, find
from ec2_jax.policy.landmarks import MOST_PIXELS

Channels = Mapping[str, Any]  # A map from the backbone's channels to fewer.

_CHANNELS = 32  # Of the grid in which keypoints are found.


class Sight(NamedTuple):
    features: Float[np.ndarray, "batch feature"]
    sightings: Sightings | None
    grid: Float[np.ndarray, "batch cell channel"] | None


class Eye:
    """One camera's. Only the main one has a tracker, and only a head with keypoints needs `channels`."""

    def __init__(
        self, backbone: Encoder, tracker: Mapping[str, Any] | None, channels: Channels | None
    ) -> None:
        self._backbone = backbone
        searching = tracker and (tracker["search"], [each for _, each in sorted(tracker["centres"].items())])
        self._constants = jax.device_put((searching, channels))

    def __call__(self, frames: Sequence[np.ndarray], block: int = 0) -> Sight:
        if not any(self._constants):
            return Sight(self._backbone(frames, block), None, None)
        features, rest = self._backbone.read(frames, block, MOST_PIXELS, _read, self._constants)
        return Sight(features, *rest)

    def traced(self) -> tuple[list[Any], jax.tree_util.Partial]:
        return self._backbone.traced(MOST_PIXELS, _read, self._constants)


def fit_channels(backbone: Encoder, frames: Sequence[np.ndarray]) -> Channels:
    """The whitened leading components of the grid's channels, since every step's grid is kept."""
    grids = backbone.read(frames, 0, MOST_PIXELS, _whole_grid, ())[1]
    cells = grids.reshape(-1, grids.shape[-1])
    mean = cells.mean(0)
    variances, axes = np.linalg.eigh((cells - mean).T @ (cells - mean) / len(cells))
    matrix = axes / np.sqrt(np.maximum(variances, 1e-4 * variances[-1] + 1e-12))
    return {"mean": mean, "matrix": matrix[:, ::-1][:, :_CHANNELS].astype(np.float32)}


def _whole_grid(_: Any, grid: Array, __: Sequence[Array]) -> Array:
    return grid


def _read(constants: Any, grid: Array, maps: Sequence[Array]) -> tuple[Sightings | None, Array | None]:
    searching, channels = constants
    sightings = narrow = None
    if searching:
        sightings = jax.vmap(lambda each: find(searching[0], describe(each, searching[1])))(maps)
    if channels:
        cells = grid.reshape(len(grid), -1, grid.shape[-1])
        narrow = ((cells - channels["mean"]) @ channels["matrix"]).astype(np.float16)
    return sightings, narrow
