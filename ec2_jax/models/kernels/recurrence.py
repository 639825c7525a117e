"""`models.gru.gru`, with the batch as the last axis and the scan's own gradient."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ec2_jax.models.gru import cell
from ec2_jax.models.kernels.matmuls import Affine
from ec2_jax.models.kernels.scan import scan


def gru(
    recurrent: Float[Array, "dim 3*dim"],
    start: Float[Array, "batch dim"],
    gates: Float[Array, "batch time 3*dim"],
    valid: Bool[Array, "batch time"],
) -> Float[Array, "batch time dim"]:
    def step(layer: Any, hidden: Array, memory: None, inputs: tuple[Array, Array]) -> Any:
        gates, valid = inputs
        hidden = cell(hidden, gates, layer(hidden[:, None])[:, 0], valid, axis=0)
        return hidden, memory, hidden

    layer = Affine(recurrent, jnp.zeros(gates.shape[-1]))
    return scan(step, layer, start.T, None, (gates.transpose(1, 2, 0), valid.T), len(start))[1].transpose(
        2, 0, 1
    )
