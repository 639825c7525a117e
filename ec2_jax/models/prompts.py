"""Sentences and emergent messages as prompts for the GPT."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.config import ModelConfig
from ec2_jax.models.channel import Message
from ec2_jax.models.layers import MLP, small_normal

_BASE = 256  # Two digits in this base cover GPT-2's 50,257 ids.


class Prompt(NamedTuple):
    embeddings: Float[Array, "batch token dim"]
    valid: Bool[Array, "batch token"]

    def padded(self, length: int) -> "Prompt":
        extra = (0, length - self.valid.shape[1])
        return Prompt(jnp.pad(self.embeddings, ((0, 0), extra, (0, 0))), jnp.pad(self.valid, ((0, 0), extra)))


class TextPrompt(nn.Module):
    """A word dictionary that trains only the rows of the corpus's tokens.

    The other rows would never get a gradient, yet updating all 50,257 would cost more than the
    rest of the micro model. Every id also has a fixed random vector of its own, the sum of one
    per digit, so words that the corpus lacks stay distinct.
    """

    width: int
    vocabulary: tuple[int, ...]
    max_tokens: int

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch token"]) -> Prompt:
        """Negative ids are padding."""
        init = nn.initializers.normal(0.2)
        digits = self.variable(
            "constants", "digits", lambda: init(self.make_rng("params"), (2, _BASE, self.width))
        )
        high, low = jnp.divmod(jnp.maximum(tokens, 0), _BASE)
        rows = self.rows(tokens)
        words = self.param("words", nn.initializers.zeros, (max(len(self.vocabulary), 1), self.width))
        learned = jnp.where(rows[..., None] >= 0, words[rows], 0)
        positions = self.param("positions", small_normal, (self.max_tokens, self.width))
        embeddings = digits.value[0, high] + digits.value[1, low] + learned + positions[: tokens.shape[1]]
        return Prompt(embeddings, tokens >= 0)

    def rows(self, tokens: Int[Array, "batch token"]) -> Int[Array, "batch token"]:
        """Each token's place in the vocabulary, or -1."""
        known = tokens[..., None] == jnp.array(self.vocabulary or [-2])
        return jnp.where(known.any(-1), known.argmax(-1), -1)


class MessagePrompt(nn.Module):
    """An MLP rather than a lookup, so that gradients reach the speaker (section 3.3)."""

    config: ModelConfig

    @nn.compact
    def __call__(self, message: Message) -> Prompt:
        config = self.config
        # Both have a mean square near 1, as the MLP's initialisation expects.
        words = {
            "sample": message.symbols * config.vocab_size**0.5,
            "logits": jax.nn.standardize(message.logits),
        }
        embeddings = 0.3 * MLP(config.width, config.width, name="mlp")(words[config.prompt_from])
        positions = self.param("positions", small_normal, (config.message_length, config.width))
        return Prompt(embeddings + positions, jnp.ones(embeddings.shape[:2], bool))
