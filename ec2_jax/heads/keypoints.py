"""Learnt keypoints: a soft-argmax over the backbone's grid (Levine et al., 2016)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ec2_jax.models.tracking import cell_places

_HALF_FRAME = 2.0  # So that the points are about as large as the head's other inputs.


class Keypoints(nn.Module):
    count: int  # For each camera.

    @nn.compact
    def __call__(self, grid: Float[Array, "batch camera cell channel"]) -> Float[Array, "batch coordinate"]:
        _, cameras, cells, channels = grid.shape
        side = round(cells**0.5)
        places = np.linspace(-_HALF_FRAME, _HALF_FRAME, side, dtype=np.float32)[cell_places(side)]
        kernel = self.param("kernel", nn.initializers.normal(channels**-0.5), (cameras, channels, self.count))
        scores = jnp.einsum("bvnc,vck->bvkn", grid.astype(np.float32), kernel)
        return (jax.nn.softmax(scores) @ places).reshape(len(grid), -1)
