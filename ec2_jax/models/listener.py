"""Listeners: they place a message and the candidate clips in one space (equations 2 and 3)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import SIZES, ModelConfig
from ec2_jax.models.gpt import GPT
from ec2_jax.models.gru import gru
from ec2_jax.models.kernels.matmuls import Dense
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


def _embed(symbols: Float[Array, "batch token vocab"], width: int) -> Float[Array, "batch token dim"]:
    # Small weights times a gain: each row is seldom used, and must move far when it is.
    return 10 * Dense(width, use_bias=False, kernel_init=nn.initializers.normal(0.1), name="embedding")(
        symbols
    )


class GRUListener(Listener):
    """The listener of the paper's text."""

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        width = self.config.width
        # Every token's input projection in one matmul, outside the recurrence.
        gates = Dense(3 * width, name="input_gates")(_embed(symbols, width))
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), (width, 3 * width))
        start, valid = jnp.zeros((len(symbols), width)), jnp.ones(symbols.shape[:2], bool)
        return gru(recurrent, start, gates, valid)[:, -1]


class GPTListener(Listener):
    """The listener of the paper's equation 2. Its GPT is its own, not the speaker's."""

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        width = self.config.width
        positions = self.param("positions", small_normal, (symbols.shape[1], width))
        hidden, _ = GPT(*SIZES[self.config.size], name="gpt")(0.1 * _embed(symbols, width) + positions)
        return hidden[:, -1]
