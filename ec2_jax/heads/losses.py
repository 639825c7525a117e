"""Behaviour cloning losses over chunks of actions."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

Actions = Float[Array, "batch chunk action"]


def l1_loss(predicted: Actions, actions: Actions, valid: Bool[Array, "batch chunk"]) -> Float[Array, ""]:
    return jnp.abs(predicted - actions).mean(where=valid[..., None])


def huber_loss(predicted: Actions, actions: Actions, valid: Bool[Array, "batch chunk"]) -> Float[Array, ""]:
    return optax.huber_loss(predicted, actions).mean(where=valid[..., None])


def likelihood_loss(
    mean: Actions, log_deviation: Float[Array, "action"], actions: Actions, valid: Bool[Array, "batch chunk"]
) -> Float[Array, ""]:
    """A diagonal Gaussian's negative log-likelihood per action (the paper's equation 7)."""
    z = (actions - mean) * jnp.exp(-log_deviation)
    return (0.5 * z**2 + log_deviation + 0.5 * jnp.log(2 * jnp.pi)).sum(-1).mean(where=valid)
