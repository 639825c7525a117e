"""L-CIL's sentence autoencoder: a GRU to a context, and another back to the words."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ec2_jax.models.gru import gru
from ec2_jax.models.kernels.matmuls import Dense


class Reading(NamedTuple):
    context: Float[Array, "batch dim"]  # The last state.
    states: Float[Array, "batch token dim"]
    valid: Bool[Array, "batch token"]


class Reader(nn.Module):
    width: int

    @nn.compact
    def __call__(
        self,
        words: Float[Array, "batch token word"],
        valid: Bool[Array, "batch token"],
        start: Float[Array, "batch dim"] | None = None,
    ) -> Reading:
        gates = Dense(3 * self.width, name="input_gates")(words)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), (self.width, 3 * self.width))
        start = jnp.zeros((len(words), self.width)) if start is None else start
        states = gru(recurrent, start, gates, valid)
        return Reading(states[:, -1], states, valid)


class Decoder(nn.Module):
    """Predicts each word from the context and the words before it."""

    vocabulary: int

    @nn.compact
    def __call__(
        self, context: Float[Array, "batch dim"], words: Float[Array, "batch token word"]
    ) -> Float[Array, "batch token vocab"]:
        before = jnp.pad(words[:, :-1], ((0, 0), (1, 0), (0, 0)))
        width = context.shape[1]
        states = Reader(width, name="reader")(before, jnp.ones(words.shape[:2], bool), context).states
        return Dense(self.vocabulary, name="readout")(states)
