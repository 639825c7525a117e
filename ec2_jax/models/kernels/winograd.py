"""3 by 3 convolutions by Winograd's F(4, 3) (Lavin and Gray, 2016): a quarter of the multiplications."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_TILE = 4
# The transforms that interpolation at 0, 1, -1, 2, -2 and infinity gives.
_POWERS = np.vstack([np.vander([0, 1, -1, 2, -2], 6, increasing=True), np.eye(6)[-1]])
_DIVISORS = np.array([4, -6, -6, 24, 24, 1])[:, None]
_INPUT = np.rint(_DIVISORS * np.linalg.inv(_POWERS).T)
_KERNEL = np.vstack([_POWERS[:-1, :3], np.eye(3)[-1]]) / _DIVISORS
_OUTPUT = np.vstack([_POWERS[:-1, :_TILE], np.eye(_TILE)[-1]]).T


def transform_kernel(kernel: Float[np.ndarray, "3 3 input output"]) -> Float[np.ndarray, "36 input output"]:
    spread = np.einsum("ia,jb,abco->jico", _KERNEL, _KERNEL, kernel, optimize=True)
    return spread.reshape(36, *kernel.shape[2:]).astype(np.float32)


def convolve(
    x: Float[Array, "batch height width input"], kernel: Float[Array, "36 input output"]
) -> Float[Array, "batch height width output"]:
    """With stride 1 and zero padding."""
    batch, height, width, _ = x.shape
    rows, columns = -(-height // _TILE), -(-width // _TILE)
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % _TILE), (1, 1 + -width % _TILE), (0, 0)))
    for axis, tiles in ((1, rows), (3, columns)):
        # Without the barriers XLA fuses the passes, and works each value out six times.
        x = jax.lax.optimization_barrier(x)
        ends = [(first, first + _TILE * (tiles - 1) + 1) for first in range(6)]
        x = _mix(_INPUT, [jax.lax.slice_in_dim(x, *each, _TILE, axis) for each in ends], 0)
    y = (x.reshape(36, batch * rows * columns, -1) @ kernel).reshape(6, 6, batch, rows, columns, -1)
    y = _mix(_OUTPUT, list(jax.lax.optimization_barrier(_mix(_OUTPUT, list(y), 4))), 2)
    return y.reshape(batch, _TILE * rows, _TILE * columns, -1)[:, :height, :width]


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """The matrix times the parts, written out, because most of it is zeros and ones."""
    sums = [sum(c * part for c, part in zip(row, parts, strict=True) if c) for row in matrix.tolist()]
    return jnp.stack(sums, axis)
