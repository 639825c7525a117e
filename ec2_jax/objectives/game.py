"""The referential game's candidates, scores and loss (the paper's equation 3)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

Clips = Float[Array, "batch time latent"]
EPSILON = 1e-4  # Bounds the score of a perfect match.


class Decoys(NamedTuple):
    """Each target reversed and shuffled."""

    clips: Float[Array, "batch 2 time latent"]
    valid: Bool[Array, "batch 2"]  # False where reordering left the target as it was.


def shuffle_frames(key: Key[Array, ""], clips: Clips) -> Clips:
    order = jax.random.uniform(key, clips.shape[:2]).argsort(1)
    return jnp.take_along_axis(clips, order[..., None], axis=1)


def temporal_decoys(clips: Clips, shuffled: Clips) -> Decoys:
    decoys = jnp.stack([clips[:, ::-1], shuffled], axis=1)
    return Decoys(decoys, (decoys != clips[:, None]).any((-2, -1)))


def inverse_square_score(
    heard: Float[Array, "*#batch dim"], seen: Float[Array, "*#batch dim"]
) -> Float[Array, "*batch"]:
    # Differences, not a matmul: that would cancel badly, and GPUs would round it to TF32.
    difference = heard.astype(jnp.float32) - seen.astype(jnp.float32)
    return 1 / (jnp.square(difference).sum(-1) + EPSILON)


def candidate_scores(
    heard: Float[Array, "batch dim"],
    seen: Float[Array, "batch dim"],
    content: Int[Array, "batch"],
    seen_decoys: Float[Array, "batch 2 dim"],
    valid_decoys: Bool[Array, "batch 2"],
) -> Float[Array, "batch batch+2"]:
    """Row `i` scores every clip of the batch, then its own decoys. Copies of its target get -inf."""
    scores = [inverse_square_score(heard[:, None], clips) for clips in (seen[None], seen_decoys)]
    distinct = (content[:, None] != content) | jnp.eye(len(content), dtype=bool)
    return jnp.where(jnp.concatenate([distinct, valid_decoys], 1), jnp.concatenate(scores, 1), -jnp.inf)


def game_loss(scores: Float[Array, "batch candidate"]) -> Float[Array, ""]:
    """Cross-entropy, where row `i`'s target is candidate `i`."""
    return (jax.nn.logsumexp(scores, axis=1) - jnp.diagonal(scores)).mean()
