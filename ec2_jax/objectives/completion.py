"""Trajectory completion: the crop and the loss (the paper's equations 5 and 6)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Frames(NamedTuple):
    latents: Float[Array, "batch time latent"]
    valid: Bool[Array, "batch time"]
    positions: Int[Array, "batch time"]  # Within the window.


def crop(
    windows: Float[Array, "batch window latent"],
    valid: Bool[Array, "batch window"],
    starts: Int[Array, "batch"],
    length: int,
) -> tuple[Frames, Frames]:
    """Cuts `length` frames from each window at its own start. Returns the remainder and the segment."""

    def take(positions: Array) -> Frames:
        latents = jnp.take_along_axis(windows, positions[..., None], axis=1, mode="clip")
        return Frames(latents, jnp.take_along_axis(valid, positions, axis=1, mode="clip"), positions)

    kept = jnp.arange(windows.shape[1] - length)
    return take(kept + length * (kept >= starts[:, None])), take(starts[:, None] + jnp.arange(length))


def completion_loss(
    predicted: Float[Array, "batch time latent"],
    target: Float[Array, "batch time latent"],
    valid: Bool[Array, "batch time"],
) -> Float[Array, ""]:
    """Mean squared error over the valid frames; 0 if there are none."""
    errors = jnp.square(jnp.where(valid[..., None], predicted - target, 0)).mean(-1)
    return errors.sum() / jnp.maximum(valid.sum(), 1)
