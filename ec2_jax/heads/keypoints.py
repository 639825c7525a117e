"""Learnt keypoints: a soft-argmax over the backbone's grid (Levine et al., 2016)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ec2_jax.models.tracking import cell_places

Grid = Float[Array, "batch camera cell channel"]

_HALF_FRAME = 2.0  # So that the points are about as large as the head's other inputs.
_PROMPT_GAIN = 0.1  # A prompt is large, and would swing the points about at each update.
_LOOK_GAIN = 0.3


class Keypoints(nn.Module):
    count: int  # For each camera.
    looks: int = 0  # Further values for each point, from the features under it.

    @nn.compact
    def __call__(
        self,
        grid: Grid,
        prompt: Float[Array, "batch dim"] | None = None,
        moved: Float[Array, "batch 2"] | None = None,
    ) -> Float[Array, "batch value"]:
        """A `prompt` chooses what to look for. The points are `moved` by so many cells."""
        grid, (batch, cameras, cells, channels) = grid.astype(np.float32), grid.shape
        side = round(cells**0.5)
        places = np.linspace(-_HALF_FRAME, _HALF_FRAME, side, dtype=np.float32)[cell_places(side)]
        kernel = self.param("kernel", nn.initializers.normal(channels**-0.5), (cameras, channels, self.count))
        if prompt is None:
            scores = jnp.einsum("bvnc,vck->bvkn", grid, kernel)
        else:
            own = self.param("own", nn.initializers.zeros, (prompt.shape[1], *kernel.shape))
            scores = jnp.einsum(
                "bvnc,bvck->bvkn", grid, kernel + jnp.tensordot(_PROMPT_GAIN * prompt, own, 1)
            )
        attention = jax.nn.softmax(scores)
        parts = [attention @ places]
        if moved is not None:
            parts[0] += moved[:, None, None] * 2 * _HALF_FRAME / (side - 1)
        if self.looks:
            values = self.param("values", nn.initializers.normal(0.1), (*kernel.shape, self.looks))
            parts.append(_LOOK_GAIN * jnp.einsum("bvkc,vckd->bvkd", attention @ grid, values))
        return jnp.concatenate([each.reshape(batch, -1) for each in parts], axis=1)
