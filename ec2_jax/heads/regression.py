"""The paper's head (section 3.4): an MLP that predicts the mean chunk of actions."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from ec2_jax.heads.base import Chunks, Context, Head, Loss, Valid
from ec2_jax.heads.losses import huber_loss, l1_loss, likelihood_loss
from ec2_jax.models.kernels.matmuls import Dense


class Regression(Head):
    @nn.compact
    def __call__(self, context: Context) -> tuple[Chunks, Float[Array, "action"]]:
        """A Gaussian's mean and log deviation."""
        config, x = self.config, context.features
        if config.batch_norm:
            gain = self.param("gain", nn.initializers.ones, x.shape[1:])
            x = gain * x + self.param("shift", nn.initializers.zeros, x.shape[1:])
        x = self.hidden_layers(x, context.prompt)
        output = Dense(
            config.chunk * self.action_size, kernel_init=nn.initializers.normal(1e-3), name="output"
        )
        log_deviation = self.param("log_deviation", nn.initializers.zeros, (self.action_size,))
        # The floor keeps the likelihood of a constant action finite.
        return output(x).reshape(len(x), config.chunk, self.action_size), jnp.maximum(log_deviation, -4.0)

    def loss(self, context: Context, actions: Chunks, valid: Valid, key: Key[Array, ""]) -> Loss:
        mean, log_deviation = self(context)
        losses = {
            "l1": l1_loss(mean, actions, valid),
            "huber": huber_loss(mean, actions, valid),
            "likelihood": likelihood_loss(mean, log_deviation, actions, valid),
        }
        return losses[self.config.loss], {"action_error": losses["l1"]}

    def act(self, context: Context, keys: Key[Array, "batch"]) -> Chunks:
        return self(context)[0]
