"""Losses over words. A negative id is padding."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def reconstruction_loss(
    logits: Float[Array, "batch token vocab"], ids: Int[Array, "batch token"]
) -> Float[Array, ""]:
    """Cross-entropy per word; 0 if there are none."""
    right = jax.nn.one_hot(ids, logits.shape[-1]) * jax.nn.log_softmax(logits)
    return -right.sum() / jnp.maximum((ids >= 0).sum(), 1)


def skip_gram_loss(
    logits: Float[Array, "vocab vocab"], ids: Int[Array, "batch token"], window: int
) -> Float[Array, ""]:
    """word2vec's (Mikolov et al., 2013), with the full softmax. Row `i` predicts word `i`'s neighbours."""
    words, places = jax.nn.one_hot(ids, len(logits)), jnp.arange(ids.shape[1])
    gaps = jnp.abs(places[:, None] - places)
    pairs = jnp.einsum("bti,ts,bsj->ij", words, ((gaps > 0) & (gaps <= window)).astype(words.dtype), words)
    return -(pairs * jax.nn.log_softmax(logits)).sum() / jnp.maximum(pairs.sum(), 1)
