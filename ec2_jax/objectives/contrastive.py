"""The baselines' losses, and the one that aligns the two kinds of instruction."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

Vectors = Float[Array, "batch dim"]
Counted = Bool[Array, "batch"]


def info_nce(scores: Float[Array, "batch candidate"], counted: Counted) -> Float[Array, ""]:
    """The first candidate is the right one. A score of -inf leaves a candidate out."""
    return _mean(jax.nn.logsumexp(scores, axis=1) - scores[:, 0], counted)


def cosine_loss(predicted: Vectors, target: Vectors, counted: Counted) -> Float[Array, ""]:
    return _mean(optax.cosine_distance(predicted, target, epsilon=1e-6), counted)


def misalignment(one: Vectors, other: Vectors, counted: Counted) -> Float[Array, ""]:
    """Squared distance, relative to that between different rows: shrinking everything gains nothing."""
    paired = _mean(jnp.square(one - other).mean(1), counted)
    both = (counted[:, None] & counted).ravel()
    return paired / (_mean(jnp.square(one[:, None] - other).mean(2).ravel(), both) + 1e-4)


def _mean(values: Float[Array, "batch"], counted: Counted) -> Float[Array, ""]:
    return jnp.where(counted, values, 0).sum() / jnp.maximum(counted.sum(), 1)
