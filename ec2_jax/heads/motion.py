"""A head that first says how it will move, in the language of motion, and then acts."""

from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
import optax
import pydantic
from jaxtyping import Array, Float, Key

from ec2_jax.heads.base import Chunks, Context, Head, Loss, Valid
from ec2_jax.heads.losses import l1_loss
from ec2_jax.models.gpt import GPT
from ec2_jax.models.kernels.matmuls import Dense
from ec2_jax.models.layers import small_normal

LEVELS = 9  # Of a symbol.
MESSAGES = 2  # In a chunk.
_VIEW_TOKENS = 2
_HEADS = 4
_MESSAGE_WEIGHT = 0.1


class MotionGPT(Head):
    """A GPT reads the instruction and the view and predicts the next messages. An MLP acts on its output."""

    layers: Annotated[int, pydantic.Field(ge=1, le=32)] = 2
    width: Annotated[int, pydantic.Field(ge=_HEADS, le=2048, multiple_of=_HEADS)] = 64

    @nn.compact
    def __call__(self, context: Context) -> tuple[Chunks, Float[Array, "batch message symbol level"] | None]:
        batch, width = len(context.features), self.width
        tokens = [] if context.prompt is None else [Dense(width, name="instruction")(context.prompt)[:, None]]
        tokens.append(Dense(_VIEW_TOKENS * width, name="view")(context.features).reshape(batch, -1, width))
        # The places of the messages begin as the view too. From constants they would learn slowly.
        tokens.append(Dense(MESSAGES * width, name="queries")(context.features).reshape(batch, -1, width))
        x = jnp.concatenate(tokens, axis=1)
        x += self.param("positions", small_normal, x.shape[1:])
        x, _ = GPT(self.layers, _HEADS, width, name="gpt")(x, outputs=MESSAGES)

        output = Dense(self.config.chunk * self.action_size, kernel_init=small_normal, name="output")
        chunks = output(self.hidden_layers(x.reshape(batch, -1), context.prompt))
        logits = None
        if context.messages is not None:
            logits = Dense(context.messages.shape[-1] * LEVELS, name="symbols")(x)
            logits = logits.reshape(*context.messages.shape, LEVELS)
        return chunks.reshape(batch, self.config.chunk, self.action_size), logits

    def loss(self, context: Context, actions: Chunks, valid: Valid, key: Key[Array, ""]) -> Loss:
        chunks, logits = self(context)
        error = l1_loss(chunks, actions, valid)
        if logits is None or context.messages is None:
            return error, {"action_error": error}
        known = context.messages >= 0
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, context.messages * known)
        surprise = (losses * known).sum() / jnp.maximum(known.sum(), 1)
        return error + _MESSAGE_WEIGHT * surprise, {"action_error": error, "message_loss": surprise}

    def act(self, context: Context, keys: Key[Array, "batch"]) -> Chunks:
        return self(context)[0]
