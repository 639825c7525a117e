"""Listeners: they place a message and the candidate clips in one space (equations 2 and 3)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import SIZES, ModelConfig
from ec2_jax.models.gpt import GPT
from ec2_jax.models.layers import ClipEncoder, small_normal


class Listener(nn.Module):
    """Subclass this for a listener of your own, and override `read`."""

    config: ModelConfig

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        raise NotImplementedError

    @nn.compact
    def __call__(
        self, symbols: Float[Array, "batch token vocab"], clips: Float[Array, "*clips time latent"]
    ) -> tuple[Float[Array, "batch dim"], Float[Array, "*clips dim"]]:
        width = self.config.width
        heard = nn.Dense(width, name="projection")(self.read(symbols))
        seen = ClipEncoder(width, width, name="encoder")(clips)
        # Squared distances start near 1 at any width. Far larger, their inverses give no gradient.
        return heard / width**0.5, seen / width**0.5


def _embed(symbols: Array, width: int) -> Array:
    # Small weights times a gain: each row is seldom used, and must move far when it is.
    table = nn.Dense(width, use_bias=False, kernel_init=nn.initializers.normal(0.1), name="embedding")
    return 10 * table(symbols)


class GRUListener(Listener):
    """The listener of the paper's text."""

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        width = self.config.width
        # Every token's input projection in one matmul, outside the recurrence.
        inputs = nn.Dense(3 * width, name="input_gates")(_embed(symbols, width))
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), (width, 3 * width))

        def step(hidden: Array, x: Array) -> tuple[Array, None]:
            x_reset, x_update, x_new = jnp.split(x, 3, axis=-1)
            h_reset, h_update, h_new = jnp.split(hidden @ recurrent, 3, axis=-1)
            update = nn.sigmoid(x_update + h_update + 2)  # Starts out remembering the first tokens.
            new = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
            return update * hidden + (1 - update) * new, None

        return jax.lax.scan(step, jnp.zeros((len(symbols), width)), inputs.swapaxes(0, 1))[0]


class GPTListener(Listener):
    """The listener of the paper's equation 2. Its GPT is its own, not the speaker's."""

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        width = self.config.width
        positions = self.param("positions", small_normal, (symbols.shape[1], width))
        hidden, _ = GPT(*SIZES[self.config.size], name="gpt")(0.1 * _embed(symbols, width) + positions)
        return hidden[:, -1]
