"""A speaker and a listener from outside the package.

    python -m experiments.ec_game --config ec_game:smoke --workdir runs/own \
        --config.model.speaker=examples.own_agents:OneShotSpeaker \
        --config.model.listener=examples.own_agents:BagListener

The model names these classes, so whoever loads it has to trust them:

    python -m experiments.analyze --config analyze:smoke --model runs/own/model --workdir runs/own-language \
        --trust examples.own_agents:OneShotSpeaker --trust examples.own_agents:BagListener
"""

import flax.linen as nn
from jaxtyping import Array, Float

from ec2_jax.models.channel import Channel, Message
from ec2_jax.models.listener import Listener
from ec2_jax.models.speaker import Speaker


class OneShotSpeaker(Speaker):
    """Says all its tokens at once, without the GPT."""

    @nn.compact
    def __call__(self, clips: Float[Array, "batch time latent"], channel: Channel) -> Message:
        hidden = nn.gelu(nn.Dense(128)(clips.reshape(len(clips), -1)))
        logits = 4 * nn.DenseGeneral((self.config.message_length, self.config.vocab_size))(hidden)
        return Message(logits, channel(logits))


class BagListener(Listener):
    """Ignores the order of the tokens."""

    def read(self, symbols: Float[Array, "batch token vocab"]) -> Float[Array, "batch hidden"]:
        return nn.gelu(nn.Dense(128)(symbols.sum(1)))
