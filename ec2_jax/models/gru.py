"""The gated recurrent unit (Cho et al., 2014), with features first as in `models.affine`."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ec2_jax.models.affine import Affine
from ec2_jax.models.decoding import decode


def gru(
    recurrent: Float[Array, "dim 3*dim"],
    hidden: Float[Array, "dim batch"],
    gates: Float[Array, "3*dim time batch"],
    valid: Bool[Array, "time batch"] | None = None,
) -> tuple[Float[Array, "dim batch"], Float[Array, "time dim batch"]]:
    """The last state and every state. `gates` are the projected inputs. Padding leaves the state alone."""

    def step(layer: Any, hidden: Array, memory: None, inputs: tuple[Array, Array | None]) -> Any:
        gates, valid = inputs
        x_reset, x_update, x_new = jnp.split(gates, 3)
        h_reset, h_update, h_new = jnp.split(layer(hidden[:, None])[:, 0], 3)
        update = jax.nn.sigmoid(x_update + h_update + 2)  # Starts out remembering the first tokens.
        update = update if valid is None else jnp.where(valid, update, 1)
        hidden = update * hidden + (1 - update) * jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
        return hidden, memory, hidden

    layer = Affine(recurrent, jnp.zeros(len(gates)))
    return decode(step, layer, hidden, None, (gates.swapaxes(0, 1), valid), hidden.shape[1])
