"""The networks that read a robot's state and actions from its videos. All their values are standardised."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ec2_jax.heads.base import Loss
from ec2_jax.heads.keypoints import Keypoints

_KEYPOINTS, _LOOKS, _WIDTH = 8, 8, 128
_MOTION_GAIN = 5.0  # A state changes by about a fifth of its deviation from frame to frame.
# A video's states are estimates, so the demonstrations' are disturbed: each frame's, and all together.
_JITTER, _BIAS = 0.08, 0.1
_TOLD_THE_TASK = 0.7  # The rest of the time it learns what serves a task that has no demonstration.


class Glimpses(NamedTuple):
    grids: Float[Any, "batch frame camera cell channel"]
    targets: Float[Any, "batch value"]


class Moments(NamedTuple):
    states: Float[Any, "batch frame state"]  # Of the frames before and after the one to label.
    tasks: Int[Any, "batch"]  # 0 is any task with no demonstration.
    actions: Float[Any, "batch value"]  # All those until the next frame.


class Regressor(nn.Module):
    """An MLP beside a linear map, which carries on beyond the demonstrations' range."""

    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch input"], shift: Any = 0.0) -> Float[Array, "batch value"]:
        hidden = nn.gelu(nn.Dense(_WIDTH)(nn.gelu(nn.Dense(_WIDTH)(x) + shift)))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(jnp.hstack([x, hidden]))


class FrameReader(nn.Module):
    """From one frame to the robot's state, or from several straight to its actions."""

    outputs: int

    @nn.compact
    def __call__(self, grids: Float[Array, "batch frame camera cell channel"]) -> Float[Array, "batch value"]:
        points = Keypoints(_KEYPOINTS, _LOOKS)(grids.reshape(-1, *grids.shape[2:]))
        return Regressor(self.outputs)(_with_motion(points.reshape(*grids.shape[:2], -1)))

    def loss(self, batch: Glimpses, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        return jnp.abs(self(batch.grids) - batch.targets).mean(), {}


class InverseDynamics(nn.Module):
    """From the states around a frame to the actions that follow it."""

    outputs: int
    tasks: int

    def setup(self) -> None:
        self.habits = nn.Embed(self.tasks + 1, _WIDTH, embedding_init=nn.initializers.zeros)
        self.decoder = Regressor(self.outputs)

    def __call__(self, states: Float[Array, "batch frame state"], tasks: Int[Array, "batch"]) -> Array:
        return self.decoder(_with_motion(states), 3 * self.habits(tasks))

    def loss(self, batch: Moments, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        keys, (size, _, width) = jax.random.split(key, 4), batch.states.shape
        jitter = jax.random.exponential(keys[0], (size, 1, 1)) * jax.random.normal(
            keys[1], batch.states.shape
        )
        states = batch.states + _JITTER * jitter + _BIAS * jax.random.normal(keys[2], (size, 1, width))
        tasks = batch.tasks * jax.random.bernoulli(keys[3], _TOLD_THE_TASK, (size,))
        return jnp.abs(self(states, tasks) - batch.actions).mean(), {}


def _with_motion(frames: Float[Array, "batch frame value"]) -> Float[Array, "batch input"]:
    """The middle frame's values, and every change from one frame to the next."""
    changes = _MOTION_GAIN * jnp.diff(frames, axis=1).reshape(len(frames), -1)
    return jnp.hstack([frames[:, (frames.shape[1] - 1) // 2], changes])
