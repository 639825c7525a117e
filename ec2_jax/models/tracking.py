"""Finds a few landmarks in a frame, and how far the camera has moved."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Descriptors = Float[Array, "cell channel"]

_CAMERA_REACH = 3  # In cells.


class Sightings(NamedTuple):
    shifts: Float[Any, "*batch landmark 2"]  # From the reference frame, in cells, less the camera's.
    peaks: Float[Any, "*batch landmark"]  # How like its template each match is; 1 is the same.
    camera: Float[Any, "*batch 2"]


def cell_places(side: int) -> Int[np.ndarray, "cell 2"]:
    return np.stack(np.divmod(np.arange(side**2), side), axis=1)


def find(search: Mapping[str, Any], frame: Descriptors) -> Sightings:
    """`search` has the landmarks' `templates`, `places` and `sharing`, and the background's `anchors`."""
    side, count = round(len(frame) ** 0.5), len(search["places"])
    similarity = (search["templates"] @ frame.T).reshape(count, side, side)

    def by_shift(surface: Array, place: Array) -> Array:
        return jax.lax.dynamic_slice(jnp.pad(surface, side - 1), place, (2 * side - 1,) * 2)

    # Neighbours move together, so each votes in the others' matches.
    surfaces = jax.vmap(by_shift)(similarity, search["places"])
    shifts, peaks = jax.vmap(_summit)(
        (search["sharing"] @ surfaces.reshape(count, -1)).reshape(surfaces.shape)
    )
    camera = _camera_shift(search["anchors"], frame.reshape(side, side, -1)) - search["usual_camera"]
    return Sightings(shifts - camera, peaks, camera)


def _camera_shift(anchors: Float[Array, "side side channel"], frame: Array) -> Float[Array, "2"]:
    """The one shift that best fits all of the background. An edge alone would slide along itself."""
    side, width = len(frame), 2 * _CAMERA_REACH + 1
    padded = jnp.pad(frame, ((_CAMERA_REACH,) * 2,) * 2 + ((0, 0),), mode="edge")
    # Every pair of a column of anchors and a column of the frame, for each shift of the rows.
    flat = anchors.transpose(1, 0, 2).reshape(side, -1)
    columns = padded.transpose(1, 0, 2)
    pairs = jnp.stack(
        [flat @ columns[:, down : down + side].reshape(len(columns), -1).T for down in range(width)]
    )
    surface = jnp.stack([jnp.trace(pairs, across, 1, 2) for across in range(width)], axis=1)
    return jnp.where(surface.any(), _summit(surface)[0], 0)


def _summit(surface: Float[Array, "width width"]) -> tuple[Float[Array, "2"], Float[Array, ""]]:
    """Where it is highest, from its centre, by a parabola on each axis; and its height there."""
    width, rows = len(surface), surface.max(1)
    row = rows.argmax()  # On a CPU, one `argmax` over the whole surface is several times slower.
    best = jnp.stack([row, surface[row].argmax()])

    def at(step: np.ndarray) -> Array:
        return surface[*jnp.clip(best + step, 0, width - 1)]

    top = rows[row]
    fine = [(at(s) - at(-s)) / 2 / jnp.maximum(2 * top - at(s) - at(-s), 1e-4) for s in np.eye(2, dtype=int)]
    return best + jnp.stack(fine) - width // 2, top
