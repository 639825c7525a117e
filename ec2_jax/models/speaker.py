"""Speakers: a clip in, a message out (the paper's equation 1)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import ModelConfig
from ec2_jax.models.affine import AffineWeights
from ec2_jax.models.channel import Channel, Message
from ec2_jax.models.decoding import decode
from ec2_jax.models.gpt import GPT, memories
from ec2_jax.models.layers import ClipEncoder

_LOGIT_SCALE = 4.0  # Logits of unit size would start out drowned in the channel's noise.


class Speaker(nn.Module):
    """Subclass this for a speaker of your own. `gpt` is shared with completion; using it is optional."""

    config: ModelConfig
    gpt: GPT

    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        raise NotImplementedError


class GPTSpeaker(Speaker):
    """Decodes token by token with a key-value cache.

    Each position's input has its own projection of the clip. With one for all, the tokens
    repeat each other and the message carries far less.
    """

    def setup(self) -> None:
        config = self.config
        self.encoder = ClipEncoder(config.width, config.message_length * config.width)
        self.embedding = AffineWeights(
            config.vocab_size, config.width, nn.initializers.normal(0.3), use_bias=False
        )
        self.readout = AffineWeights(config.width, config.vocab_size)
        self.positions = self.param(
            "positions", nn.initializers.normal(0.3), (config.message_length, config.width)
        )

    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        batch, length = len(clips), self.config.message_length
        video = (self.encoder(clips).reshape(batch, length, -1) + self.positions).transpose(1, 2, 0)
        noise = None if channel.noise is None else channel.noise.transpose(1, 2, 0)
        valid = jnp.ones((length, 1), bool)

        def speak(layers: Any, previous: Array, memory: Any, inputs: Any) -> Any:
            (gpt, readout, embedding), (position, seen, noise) = layers, inputs
            hidden, memory = gpt(previous + seen[:, None], memory, valid, position)
            logits = _LOGIT_SCALE * readout(hidden)[:, 0]
            symbol = channel.choose(logits if noise is None else logits + noise, axis=0)
            return embedding(symbol[:, None]), memory, (logits, symbol)

        layers = self.gpt.network(), self.readout(), self.embedding()
        # No symbol precedes the first position, whose embedding is the paper's [CLS].
        start = jnp.zeros((self.config.width, 1, batch)), memories(self.gpt.empty_cache(batch, length))
        _, spoken = decode(speak, layers, *start, (jnp.arange(length), video, noise), batch)
        return Message(*(each.transpose(2, 0, 1) for each in spoken))


class FirstFrameSpeaker(GPTSpeaker):
    """A control: it shows how much of the game needs no motion."""

    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        return super().__call__(clips[:, :1], channel)
