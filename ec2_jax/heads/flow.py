"""A flow-matching head (Lipman et al., 2023), for demonstrations that have several right answers."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float, Key

from ec2_jax.heads.base import Chunks, Context, Head, Loss, Valid
from ec2_jax.models.kernels.matmuls import Dense

_FREQUENCIES = np.pi * 2.0 ** np.arange(4, dtype=np.float32)


class FlowMatching(Head):
    """Moves noise along a straight path to one of the demonstrated chunks.

    The network predicts the path's end and not its velocity, which would have to carry all the noise
    through a narrow MLP.
    """

    steps: Annotated[int, pydantic.Field(ge=1, le=100)] = 10  # Of Euler's method.
    blends = False

    @nn.compact
    def __call__(self, context: Context, noisy: Chunks, time: Float[Array, "batch"]) -> Chunks:
        phases = time[:, None] * _FREQUENCIES
        # Early on the path the chunk is nearly all noise, and is shown faintly.
        shown = time[:, None] * noisy.reshape(len(noisy), -1)
        x = jnp.concatenate([context.features, shown, jnp.sin(phases), jnp.cos(phases)], axis=1)
        output = Dense(shown.shape[1], kernel_init=nn.initializers.normal(1e-3), name="output")
        return output(self.hidden_layers(x, context.prompt)).reshape(noisy.shape)

    def loss(self, context: Context, actions: Chunks, valid: Valid, key: Key[Array, ""]) -> Loss:
        noise_key, time_key = jax.random.split(key)
        time = jax.random.uniform(time_key, (len(actions), 1, 1))
        noisy = time * actions + (1 - time) * jax.random.normal(noise_key, actions.shape)
        # A chunk past a demonstration's end repeats its last action. It counts, as sampling reads it too.
        return jnp.square(self(context, noisy, time[:, 0, 0]) - actions).mean(), {}

    def act(self, context: Context, keys: Key[Array, "batch"]) -> Chunks:
        x = jax.vmap(lambda key: jax.random.normal(key, (self.config.chunk, self.action_size)))(keys)
        for step in range(self.steps):
            x += (self(context, x, jnp.full(len(x), step / self.steps)) - x) / (self.steps - step)
        return x
