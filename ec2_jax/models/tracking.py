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
    """`search` has the `templates` and `places` of the `landmarks`, and of `anchors` in the background."""
    reach = round(len(frame) ** 0.5) // 2
    # Neighbours move together, so each votes in the others' matches.
    surfaces = _by_shift(search["landmarks"], frame, reach, "constant")
    shifts, peaks = jax.vmap(_summit)(jnp.tensordot(search["sharing"], surfaces, 1))
    # One shift for all the anchors, since an edge alone would slide along itself.
    background = _by_shift(search["anchors"], frame, _CAMERA_REACH, "edge").sum(0)
    camera = jnp.where(background.any(), _summit(background)[0], 0) - search["usual_camera"]
    return Sightings(shifts - camera, peaks, camera)


def _by_shift(
    sought: Mapping[str, Array], frame: Descriptors, reach: int, padding: str
) -> Float[Array, "sought width width"]:
    """How like each template the frame is, at each shift from its place."""
    side = round(len(frame) ** 0.5)

    def around(surface: Array, place: Array) -> Array:
        return jax.lax.dynamic_slice(jnp.pad(surface, reach, padding), place, (2 * reach + 1,) * 2)

    return jax.vmap(around)((sought["templates"] @ frame.T).reshape(-1, side, side), sought["places"])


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
