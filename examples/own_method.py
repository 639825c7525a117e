"""A pre-training method from outside the package: each clip must pick out its own sentence.

    ec2-jax demo --config demo:smoke --workdir runs/own-method \
        --config.model.method=examples.own_method:Matching --config.model.options=temperature=0.2
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.methods.base import Method, Metrics

_WORD_ROWS = 4096


class Matching(Method):
    temperature: float = 0.1  # A field is a setting of the method's own, which `model.options` sets.

    def setup(self) -> None:
        self.words = nn.Embed(_WORD_ROWS, self.config.width)
        self.frames = nn.Dense(self.config.width)

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Float[Array, "batch dim"]:
        """It gets sentences or clips, never both. A policy's head receives the result."""
        if clips is not None:
            x = self.frames(clips.reshape(len(clips), -1))
        else:
            assert tokens is not None
            x = (self.words(tokens % _WORD_ROWS) * (tokens >= 0)[..., None]).sum(1)
        return x * jax.lax.rsqrt(jnp.square(x).sum(1, keepdims=True) + 1e-6)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        scores = self.encode_instruction(clips=batch.clips) @ self.encode_instruction(tokens=batch.tokens).T
        right = batch.tasks[:, None] == batch.tasks  # Any sentence of the clip's task will do.
        chances = (jax.nn.softmax(scores / self.temperature) * right).sum(1)
        has_sentence = batch.tokens[:, 0] >= 0
        loss = -(jnp.log(chances) * has_sentence).sum() / jnp.maximum(has_sentence.sum(), 1)
        return loss, {"chance_of_own_task": chances.mean()}
