"""A backbone's crop and resize as two matrices, for frames that never leave the device."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ec2_jax.backbones.base import Backbone
from ec2_jax.errors import UserError


class Resizing(NamedTuple):
    matrix: Float[np.ndarray, "new old"] | None  # For both axes. None if the frame stays as it is.

    def __call__(self, images: UInt8[Array, "batch old old 3"]) -> UInt8[Array, "batch new new 3"]:
        if self.matrix is None:
            return images
        for axes in ("nw,bhwc->bhnc", "nh,bhwc->bnwc"):  # Pillow's order. It rounds after each.
            scaled = jnp.einsum(axes, self.matrix, images, precision="float32")
            images = jnp.floor(scaled + 0.5).astype(np.uint8)
        return images


@functools.cache
def resizing_of(backbone: Backbone, side: int) -> Resizing:
    """Read off the backbone's own code, by resizing each row of a square frame alone."""
    frame = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    wanted = backbone.preprocess(frame)
    if wanted.dtype == np.uint8 and wanted.shape == (len(wanted), len(wanted), 3):
        if np.array_equal(wanted, frame):
            return Resizing(None)
        rows = (np.repeat(row[:, None], side, axis=1) for row in np.eye(side, dtype=np.float32))
        resizing = Resizing(np.stack([backbone.resized(row, len(wanted))[:, 0] for row in rows], axis=1))
        if np.abs(np.asarray(resizing(jnp.asarray(frame[None])), int) - wanted).max() <= 1:
            return resizing
    raise UserError(
        f"The backbone {type(backbone).__name__} does more in `preprocess` than crop and resize, so it needs "
        "each frame on the host. Move the rest into its `__call__`, or use the mujoco or mjx engine."
    )
