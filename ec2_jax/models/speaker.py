"""Speakers: a clip in, a message out (the paper's equation 1)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import ModelConfig
from ec2_jax.models.channel import Channel, Message
from ec2_jax.models.gpt import GPT, Cache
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
        self.embedding = nn.Dense(config.width, use_bias=False, kernel_init=nn.initializers.normal(0.3))
        self.readout = nn.Dense(config.vocab_size)
        self.positions = self.param(
            "positions", nn.initializers.normal(0.3), (config.message_length, config.width)
        )

    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        length = self.config.message_length
        video = self.encoder(clips).reshape(len(clips), length, -1)

        def speak(
            speaker: GPTSpeaker, carry: tuple[Array, Cache], position: Array
        ) -> tuple[tuple[Array, Cache], Message]:
            previous, cache = carry
            x = previous + video[:, position] + speaker.positions[position]
            hidden, cache = speaker.gpt(x[:, None], cache=cache, offset=position)
            logits = _LOGIT_SCALE * speaker.readout(hidden[:, 0])
            symbol = channel(logits, position)
            return (speaker.embedding(symbol), cache), Message(logits, symbol)

        # No symbol precedes the first position, whose embedding is the paper's [CLS].
        start = jnp.zeros_like(video[:, 0]), self.gpt.empty_cache(len(clips), length)
        decode = nn.scan(speak, variable_broadcast="params", split_rngs={"params": False}, out_axes=1)
        return decode(self, start, jnp.arange(length))[1]
