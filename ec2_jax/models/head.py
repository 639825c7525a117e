"""The policy's head (section 3.4)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import PolicyConfig
from ec2_jax.models.kernels.matmuls import Dense


class Gaussian(NamedTuple):
    mean: Float[Array, "batch chunk action"]
    log_deviation: Float[Array, "action"]


class Head(nn.Module):
    """An MLP from standardised inputs to a chunk of standardised actions."""

    config: PolicyConfig
    action_size: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch input"], condition: Float[Array, "batch dim"] | None
    ) -> Gaussian:
        """A `condition` acts through FiLM (Perez et al., 2018)."""
        config = self.config
        if config.batch_norm:
            gain = self.param("gain", nn.initializers.ones, x.shape[1:])
            x = gain * x + self.param("shift", nn.initializers.zeros, x.shape[1:])
        for index, width in enumerate(config.hidden):
            x = Dense(width, name=f"hidden{index}")(x)
            if condition is not None:
                film = Dense(2 * width, kernel_init=nn.initializers.zeros, name=f"film{index}")(condition)
                x = x * (1 + film[:, :width]) + film[:, width:]
            x = jax.nn.relu(x)
        mean = Dense(
            config.chunk * self.action_size, kernel_init=nn.initializers.normal(1e-3), name="output"
        )(x)
        log_deviation = self.param("log_deviation", nn.initializers.zeros, (self.action_size,))
        # The floor keeps the likelihood of a constant action finite.
        return Gaussian(
            mean.reshape(len(x), config.chunk, self.action_size), jnp.maximum(log_deviation, -4.0)
        )
