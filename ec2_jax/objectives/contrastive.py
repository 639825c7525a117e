"""The baselines' losses, and those that align the two kinds of instruction."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Vectors = Float[Array, "batch dim"]
Counted = Bool[Array, "batch"]

_TEMPERATURE = 0.2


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


def confusion(one: Vectors, other: Vectors, tasks: Int[Array, "batch"], counted: Counted) -> Float[Array, ""]:
    """InfoNCE against other tasks' rows. It parts close pairs, which a mean distance hardly notices."""
    scores = -jnp.square(one[:, None] - other).mean(2) / _TEMPERATURE
    allowed = (counted & (tasks[:, None] != tasks)) | jnp.eye(len(counted), dtype=bool)
    return _mean(jax.nn.logsumexp(scores, axis=1, where=allowed) - jnp.diagonal(scores), counted)


def _mean(values: Float[Array, "batch"], counted: Counted) -> Float[Array, ""]:
    return jnp.where(counted, values, 0).sum() / jnp.maximum(counted.sum(), 1)
