"""Finds the cells of one frame's feature maps in another frame."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ec2_jax.models.tracking import cell_places

Maps = Sequence[Float[Array, "_side _side _channel"]]  # Finest first, each half the side of the last.


class Matches(NamedTuple):
    shifts: Float[Array, "cell 2"]  # Down and across, in cells of the finest map.
    sure: Bool[Array, "cell"]  # The match leads back to its cell, and its neighbours moved with it.


@jax.jit
def match(reference: Maps, maps: Maps) -> Matches:
    side = len(reference[0])
    cells = cell_places(side)
    similarity = jnp.matmul(describe(reference, reference), describe(maps, reference).T, precision="highest")
    best = similarity.argmax(1)
    found = jnp.asarray(cells)[best]

    def at(step: np.ndarray) -> Array:
        rows, columns = jnp.clip(found + step, 0, side - 1).T
        return similarity[np.arange(side**2), rows * side + columns]

    # The top of a parabola through the best cell and the two beside it, on each axis.
    peak = at(np.zeros(2, int))
    fine = [(at(s) - at(-s)) / 2 / jnp.maximum(2 * peak - at(s) - at(-s), 1e-4) for s in np.eye(2, dtype=int)]
    shifts = found + jnp.stack(fine, axis=1) - cells

    # `argmax(0)`, which on a CPU would take as long as the matmul.
    back = (
        jnp.where(similarity == similarity.max(0), np.arange(side**2.0)[:, None], np.inf).min(0).astype(int)
    )
    returns = jnp.abs(jnp.asarray(cells)[back[best]] - cells).max(1) <= 1
    around = np.clip(cells[:, None] + np.stack(np.divmod(np.arange(9), 3), axis=1) - 1, 0, side - 1)
    usual = jnp.median(shifts[around @ (side, 1)], axis=1)
    return Matches(shifts, returns & (jnp.abs(shifts - usual).max(1) < 0.75))


def describe(maps: Maps, reference: Maps) -> Float[Array, "cell channel"]:
    """The fine map places a cell, and the coarse one tells like cells apart."""
    side, parts = len(maps[0]), []
    for level, (values, centre) in enumerate(zip(maps, reference, strict=True)):
        coarse = np.arange(len(values))
        spread = np.stack([np.interp(np.arange(side) / 2**level, coarse, one) for one in np.eye(len(values))])
        unit = _unit(values - centre.mean((0, 1)))
        parts.append(
            jnp.einsum("ai,bj,abc->ijc", spread, spread, unit, precision="highest") if level else unit
        )
    return _unit(jnp.concatenate(parts, axis=-1)).reshape(side**2, -1)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
