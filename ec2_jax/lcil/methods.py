"""word2vec, L-CIL and its three baselines, for the car."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from ec2_jax.config import DriverConfig
from ec2_jax.lcil import grammar, town
from ec2_jax.lcil.demonstrations import Commands, Lessons
from ec2_jax.methods.base import Metrics
from ec2_jax.models.autoencoder import Decoder, Reader, Reading
from ec2_jax.models.kernels.matmuls import Dense
from ec2_jax.objectives.words import reconstruction_loss, skip_gram_loss

METHODS = {"bc": "BC", "cil": "CIL", "elcil": "EL-CIL", "lcil": "L-CIL"}
_WINDOW = 2
CENTRE, SPREAD = np.array([0, 5, 0, 0.6], np.float32), np.array([1, 3, 0.5, 0.5], np.float32)
LONGEST_WAVE = 24.0  # Over twice the town's length.


class Word2Vec(nn.Module):
    size: int

    @nn.compact
    def loss(
        self, tokens: Int[Array, "batch token"], key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        shape, init = (len(grammar.WORDS), self.size), nn.initializers.normal(0.5)
        logits = self.param("words", init, shape) @ self.param("neighbours", nn.initializers.zeros, shape).T
        return skip_gram_loss(logits, tokens, _WINDOW), {}


class Driver(nn.Module):
    """Its constants are word2vec's `words`, and `freeze_from`, the progress at which the encoder stops."""

    config: DriverConfig
    method: str

    def setup(self) -> None:
        config = self.config
        self.encoder, self.decoder = Reader(config.context_size), Decoder(len(grammar.WORDS))
        self.query = Dense(config.context_size)
        self.hidden, self.output = [Dense(width) for width in config.hidden], Dense(2)

    def loss(
        self, batch: Lessons, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """The paper's equation 3."""
        told = self.read(batch.commands)
        if isinstance(told, Reading):
            frozen = progress >= self.variables["constants"]["freeze_from"]
            context, states = (jnp.where(frozen, jax.lax.stop_gradient(x), x) for x in told[:2])
            told = Reading(context, states, told.valid)
        error = jnp.square(self.act(told, batch.observations) - batch.actions).mean()
        if self.method != "lcil":
            return error, {"action_error": error}
        tokens = batch.commands.tokens
        words = reconstruction_loss(self.decoder(told.context, self._vectors(tokens)), tokens)
        return error + self.config.reconstruction_weight * words, {
            "action_error": error,
            "reconstruction": words,
        }

    def read(self, commands: Commands) -> Any:
        """What the method makes of its command, once for a whole drive."""
        if self.method in ("bc", "cil"):
            return jax.nn.one_hot(commands.routes, len(town.ROUTES) if self.method == "cil" else 0)
        return self.encoder(self._vectors(commands.tokens), commands.tokens >= 0)

    def act(self, told: Any, observations: Float[Array, "batch state 4"]) -> Float[Array, "batch state 2"]:
        waves = 2 * np.pi / LONGEST_WAVE * 2.0 ** np.arange(self.config.position_waves, dtype=np.float32)
        phases = (observations[..., :2, None] * waves).reshape(*observations.shape[:2], -1)
        x = jnp.concatenate([(observations - CENTRE) / SPREAD, jnp.sin(phases), jnp.cos(phases)], -1)
        if isinstance(told, Reading) and self.config.attend:
            scores = jnp.einsum("bsd,btd->bst", self.query(x), told.states)
            context = jax.nn.softmax(jnp.where(told.valid[:, None], scores, -1e30)) @ told.states
        else:
            context = jnp.repeat(
                (told.context if isinstance(told, Reading) else told)[:, None], x.shape[1], 1
            )
        x = jnp.concatenate([x, context], -1)
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        return self.output(x)

    def _vectors(self, tokens: Int[Array, "batch token"]) -> Float[Array, "batch token word"]:
        return jnp.asarray(self.variables["constants"]["words"])[tokens]
