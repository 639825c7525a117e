"""An emergent language of motion. A message describes what happens between two frames of a video."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from ec2_jax.config import VideoConfig
from ec2_jax.heads.base import Loss
from ec2_jax.heads.motion import LEVELS
from ec2_jax.imitation.labellers import InverseDynamics, Moments, Regressor, disturbed, with_motion

SYMBOLS = 8  # In a message.
_EMBEDDING = 32
_GAME_WEIGHT = 0.05


class Scenes(NamedTuple):
    """Moments of the videos, several from each, for the game."""

    states: Float[Any, "batch frame state"]  # As read from the frames before and after.
    views: Float[Any, "batch view"]  # The backbone's features of the frame.
    changes: Float[Any, "batch view"]  # How they differ in the next.


class MotionLanguage(nn.Module):
    """A speaker and a listener play on the videos, while the demonstrations tie the messages to actions."""

    config: VideoConfig
    outputs: int
    tasks: int

    def setup(self) -> None:
        self.speaker = Regressor(SYMBOLS, spread=0.05)
        self.grounding = InverseDynamics(self.outputs, self.tasks)

    def __call__(
        self, states: Float[Array, "batch frame state"], tasks: Int[Array, "batch"]
    ) -> tuple[Int[Array, "batch symbol"], Float[Array, "batch value"]]:
        """The messages, and the actions that they stand for."""
        intended, said = self._speak(states)
        return jnp.rint((said + 1) * (LEVELS - 1) / 2).astype(int), self._actions(intended, said, tasks)

    def loss(self, batch: tuple[Moments, Scenes], key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        moments, scenes = disturbed(batch[0], key), batch[1]
        error = jnp.abs(self._actions(*self._speak(moments.states), moments.tasks) - moments.actions).mean()
        if self.config.game == "none":
            return error, {}
        game, metrics = self._play(self._speak(scenes.states)[1], scenes)
        return error + _GAME_WEIGHT * game, {"action_error": error, **metrics}

    def _speak(self, states: Array) -> tuple[Array, Array]:
        """Before and after finite scalar quantisation (Mentzer et al., 2024), between -1 and 1."""
        intended, half = jnp.tanh(self.speaker(with_motion(states))), (LEVELS - 1) / 2
        return intended, intended + jax.lax.stop_gradient(jnp.rint(half * intended) / half - intended)

    def _actions(self, intended: Array, said: Array, tasks: Array) -> Array:
        return self.grounding.decode(said if self.config.grounding == "discrete" else intended, tasks)

    @nn.compact
    def _play(self, messages: Array, scenes: Scenes) -> Loss:
        """The listener sees the first frame, and must say what the second is like."""
        heard = jnp.hstack([2 * messages, scenes.views / scenes.views.shape[1] ** 0.5])
        if self.config.game == "prediction":
            error = jnp.square(Regressor(scenes.changes.shape[1])(heard) - scenes.changes).mean()
            return error, {"prediction_error": error}
        scores = Regressor(_EMBEDDING)(heard) @ Regressor(_EMBEDDING, spread=0.05)(scenes.changes).T
        own = jnp.arange(len(scores))
        loss = optax.softmax_cross_entropy_with_integer_labels(scores, own).mean()
        return loss, {"game_accuracy": (scores.argmax(1) == own).mean()}
