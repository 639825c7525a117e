"""The emergent communication game alone (section 3.2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from ec2_jax.config import SIZES
from ec2_jax.data.batches import Batch
from ec2_jax.methods import plugins
from ec2_jax.methods.base import Method, Metrics
from ec2_jax.models.channel import GREEDY, Message, gumbel_channel
from ec2_jax.models.gpt import GPT
from ec2_jax.objectives.game import candidate_scores, game_loss, temporal_decoys


class Game(Method):
    def setup(self) -> None:
        self.gpt = GPT(*SIZES[self.config.size])
        self.speaker = plugins.resolve(self.config, "speaker")(self.config, self.gpt)
        self.listener = plugins.resolve(self.config, "listener")(self.config)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        _, metrics = self.play(batch, key, progress)
        return metrics["game_loss"], metrics

    def play(self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]) -> tuple[Message, Metrics]:
        """One training round. Under a sharded batch, the candidates are still the whole batch."""
        config = self.config
        channel_key, decoy_key, speaker_key, listener_key = jax.random.split(key, 4)
        cooled = jnp.minimum(progress / max(config.straight_through_from, 1e-6), 1)
        temperature = config.temperature * (config.final_temperature / config.temperature) ** cooled
        shape = (len(batch.clips), config.message_length, config.vocab_size)
        channel = gumbel_channel(channel_key, shape, temperature, progress >= config.straight_through_from)

        # Each side gets its own noise, so that they cannot agree on a clip's accidents.
        def noise(key: Array) -> Array:
            return config.clip_noise * jax.random.normal(key, batch.clips.shape)

        message = self.speaker(batch.clips + noise(speaker_key), channel)
        decoys = temporal_decoys(decoy_key, batch.clips)
        candidates = jnp.concatenate([batch.clips[:, None], decoys.clips], 1) + noise(listener_key)[:, None]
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
