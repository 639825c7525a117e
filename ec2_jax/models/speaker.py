"""Speakers: a clip in, a message out (the paper's equation 1)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.config import ModelConfig
from ec2_jax.models.channel import Channel, Message
from ec2_jax.models.gpt import GPT
from ec2_jax.models.kernels import speaking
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
        video = self.encoder(clips).reshape(len(clips), self.config.message_length, -1) + self.positions
        if not self.has_variable("params", "readout"):
            self.decode(video[:, :1], channel)  # Makes the weights.
        params = self.variables["params"]
        return speaking.speak(self.gpt, params["readout"], params["embedding"], _LOGIT_SCALE, video, channel)

    def decode(self, video: Float[Array, "batch token dim"], channel: Channel) -> Message:
        """The model itself. `speaking.speak` computes the same message faster."""
        # No symbol precedes the first position, whose embedding is the paper's [CLS].
        previous, cache, logits, symbols = jnp.zeros(()), None, [], []
        for position in range(video.shape[1]):
            hidden, cache = self.gpt((previous + video[:, position])[:, None], cache=cache)
            logits.append(_LOGIT_SCALE * self.readout(hidden[:, 0]))
            symbols.append(channel(logits[-1], position))
            previous = self.embedding(symbols[-1])
        return Message(jnp.stack(logits, 1), jnp.stack(symbols, 1))


class FirstFrameSpeaker(GPTSpeaker):
    """A control: it shows how much of the game needs no motion."""

    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        return super().__call__(clips[:, :1], channel)
