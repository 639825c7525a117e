"""The emergent communication game alone (section 3.2)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from ec2_jax import plugins
from ec2_jax.config import SIZES, ModelConfig
from ec2_jax.data.batches import Batch
from ec2_jax.methods.base import Method, Metrics
from ec2_jax.models.channel import GREEDY, Channel, Message
from ec2_jax.models.gpt import GPT
from ec2_jax.objectives.game import candidate_scores, game_loss, shuffle_frames, temporal_decoys


class Draws(NamedTuple):
    """All that is random in one training step."""

    gumbel: Float[Array, "batch token vocab"]
    # Each side gets its own noise, so that they cannot agree on a clip's accidents.
    speaker: Float[Array, "batch time latent"]
    listener: Float[Array, "batch time latent"]
    shuffled: Float[Array, "batch time latent"]
    kept: Bool[Array, "batch visible"]  # The frames that completion shows.


def draw(config: ModelConfig, clips: Float[Array, "batch time latent"], key: Key[Array, ""]) -> Draws:
    keys = jax.random.split(key, 5)
    # Drawn with the batch last, as the GPT's speaker reads it.
    gumbel = jax.random.gumbel(keys[0], (config.message_length, config.vocab_size, len(clips)))
    return Draws(
        jnp.moveaxis(gumbel, -1, 0),
        jax.random.normal(keys[1], clips.shape),
        jax.random.normal(keys[2], clips.shape),
        shuffle_frames(keys[3], clips),
        jax.random.bernoulli(keys[4], 1 - config.frame_dropout, (len(clips), config.visible_frames)),
    )


class Game(Method):
    speaks = True

    def setup(self) -> None:
        self.gpt = GPT(*SIZES[self.config.size])
        self.speaker = plugins.resolve(self.config, "speaker")(self.config, self.gpt)
        self.listener = plugins.resolve(self.config, "listener")(self.config)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        _, metrics = self.play(batch, draw(self.config, batch.clips, key), progress)
        return metrics["game_loss"], metrics

    def play(self, batch: Batch, draws: Draws, progress: Float[Array, ""]) -> tuple[Message, Metrics]:
        """One training round. Under a sharded batch, the candidates are still the whole batch."""
        config = self.config
        cooled = jnp.minimum(progress / max(config.straight_through_from, 1e-6), 1)
        temperature = config.temperature * (config.final_temperature / config.temperature) ** cooled
        channel = Channel(draws.gumbel, temperature, progress >= config.straight_through_from)

        message = self.speaker(batch.clips + config.clip_noise * draws.speaker, channel)
        decoys = temporal_decoys(batch.clips, draws.shuffled)
        candidates = jnp.concatenate([batch.clips[:, None], decoys.clips], 1)
        candidates += config.clip_noise * draws.listener[:, None]
        heard, seen = self.listen(message.symbols, candidates)
        scores = candidate_scores(heard, seen[:, 0], batch.content, seen[:, 1:], decoys.valid)
        accuracy = (scores.argmax(1) == jnp.arange(len(scores))).mean()
        return message, {"game_loss": game_loss(scores), "training_accuracy": accuracy}

    def speak(self, clips: Float[Array, "batch time latent"]) -> Message:
        """The discrete message: the likeliest token at each position."""
        return self.speaker(clips, GREEDY)

    def listen(
        self, symbols: Float[Array, "batch token vocab"], clips: Float[Array, "*clips time latent"]
    ) -> tuple[Float[Array, "batch dim"], Float[Array, "*clips dim"]]:
        return self.listener(symbols, clips)
