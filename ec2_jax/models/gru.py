"""The gated recurrent unit (Cho et al., 2014)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def gru(
    recurrent: Float[Array, "dim 3*dim"],
    start: Float[Array, "batch dim"],
    gates: Float[Array, "batch time 3*dim"],
    valid: Bool[Array, "batch time"],
) -> Float[Array, "batch time dim"]:
    """Every state. `gates` are the projected inputs. Padding leaves the state alone."""

    def step(hidden: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        gates, valid = inputs
        x_reset, x_update, x_new = jnp.split(gates, 3, axis=1)
        h_reset, h_update, h_new = jnp.split(hidden @ recurrent, 3, axis=1)
        # The 2 starts it out remembering the first tokens.
        update = jnp.where(valid[:, None], jax.nn.sigmoid(x_update + h_update + 2), 1)
        hidden = update * hidden + (1 - update) * jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
        return hidden, hidden

    return jax.lax.scan(step, start, (gates.swapaxes(0, 1), valid.T))[1].swapaxes(0, 1)
