"""A small video captioner: a clip's embedding starts a GRU over the corpus's words."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ec2_jax.models.autoencoder import Decoder
from ec2_jax.models.layers import ClipEncoder

_LENGTH = 16  # Tokens. A longer sentence is learned as far as this.

Rows = Int[Array, "batch token"]  # Of the vocabulary. The row after its last ends a caption; -1 is padding.


class Captioner(nn.Module):
    width: int
    vocabulary: int

    def setup(self) -> None:
        self.encoder = ClipEncoder(self.width, self.width)
        self.decoder = Decoder(self.vocabulary + 1)
        self.words = self.param("words", nn.initializers.normal(0.3), (self.vocabulary + 1, self.width))

    def __call__(
        self, clips: Float[Array, "batch time latent"], rows: Rows
    ) -> Float[Array, "batch token vocab"]:
        return self.decoder(jnp.tanh(self.encoder(clips)), self.words[rows])

    def targets(self, rows: Rows) -> Rows:
        """Each sentence with its end marked. A clip with none stays all padding."""
        rows = jnp.pad(rows, ((0, 0), (0, _LENGTH)), constant_values=-1)[:, :_LENGTH]
        lengths = (rows >= 0).sum(1, keepdims=True)
        return jnp.where((jnp.arange(_LENGTH) == lengths) & (lengths > 0), self.vocabulary, rows)

    def caption(self, clips: Float[Array, "batch time latent"]) -> Rows:
        """The likeliest word at each position. From its end on, a caption is the ending row."""
        context, decoder = jnp.tanh(self.encoder(clips)), self.decoder.clone(parent=None)
        variables = self.decoder.variables

        def extend(position: Array, rows: Array) -> Array:
            logits = jnp.asarray(decoder.apply(variables, context, self.words[rows]))
            return rows.at[:, position].set(logits[:, position].argmax(-1))

        rows = jax.lax.fori_loop(0, _LENGTH, extend, jnp.zeros((len(clips), _LENGTH), jnp.int32))
        return jnp.where(jnp.cumsum(rows == self.vocabulary, axis=1) > 0, self.vocabulary, rows)
