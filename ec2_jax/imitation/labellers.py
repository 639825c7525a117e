"""The networks that read a robot's state and actions from its videos. All their values are standardised."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, UInt8

from ec2_jax.heads.base import Loss
from ec2_jax.heads.keypoints import Keypoints

SIDE = 128  # Of the frames that are read.
_CELL = 8
_KEYPOINTS, _LOOKS, _CHANNELS, _WIDTH = 4, 16, 32, 128
_MOTION_GAIN = 5.0  # A state changes by about a fifth of its deviation from frame to frame.
# A video's states are estimates, so the demonstrations' are disturbed: each frame's, and all together.
_JITTER, _BIAS = 0.04, 0.3
_TOLD_THE_TASK = 0.8  # The rest of the time it learns what serves a task that has no demonstration.


class Glimpses(NamedTuple):
    pixels: UInt8[Any, "batch frame camera side side 3"]
    shifts: Int[Any, "batch 2"]  # Of the crop, in pixels. They are taken out of the keypoints again.
    targets: Float[Any, "batch value"]


class Moments(NamedTuple):
    states: Float[Any, "batch frame state"]  # Of the frames before and after the one to label.
    tasks: Int[Any, "batch"]  # 0 is any task with no demonstration.
    actions: Float[Any, "batch value"]  # All those until the next frame.


class Regressor(nn.Module):
    """An MLP beside a linear map, which carries on beyond the demonstrations' range."""

    outputs: int
    spread: float = 0.0  # Of the last layer's first weights.

    @nn.compact
    def __call__(self, x: Float[Array, "batch input"], shift: Any = 0.0) -> Float[Array, "batch value"]:
        hidden = nn.gelu(nn.Dense(_WIDTH)(nn.gelu(nn.Dense(_WIDTH)(x) + shift)))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.normal(self.spread))(
            jnp.hstack([x, hidden])
        )


class FrameReader(nn.Module):
    """From one frame to the robot's state, or from several straight to its actions.

    It reads pixels, because a backbone's features of a hand change with the things beside it.
    """

    outputs: int

    @nn.compact
    def __call__(
        self,
        pixels: UInt8[Array, "batch frame camera side side 3"],
        shifts: Int[Array, "batch 2"] | None = None,
    ) -> Float[Array, "batch value"]:
        # Convolutions as dense layers over patches: inside a `scan`, a CPU takes far longer over real ones.
        batch, frames, cameras = pixels.shape[:3]
        x = _patches(pixels.reshape(-1, *pixels.shape[3:]), _CELL // 2) / 64 - 1.5
        x = nn.relu(nn.Dense(_CHANNELS)(_patches(nn.relu(nn.Dense(_CHANNELS // 2)(x)), 2)))
        x += nn.relu(nn.Dense(_CHANNELS)(_with_neighbours(x)))
        moved = None if shifts is None else jnp.repeat(shifts, frames, axis=0) / _CELL
        points = Keypoints(_KEYPOINTS, _LOOKS)(x.reshape(batch * frames, cameras, -1, _CHANNELS), moved=moved)
        return Regressor(self.outputs)(with_motion(points.reshape(batch, frames, -1)))

    def loss(self, batch: Glimpses, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        return jnp.abs(self(batch.pixels, batch.shifts) - batch.targets).mean(), {}


class InverseDynamics(nn.Module):
    """From the states around a frame to the actions that follow it."""

    outputs: int
    tasks: int

    def setup(self) -> None:
        self.habits = nn.Embed(self.tasks + 1, _WIDTH, embedding_init=nn.initializers.zeros)
        self.decoder = Regressor(self.outputs)

    def __call__(self, states: Float[Array, "batch frame state"], tasks: Int[Array, "batch"]) -> Array:
        return self.decode(with_motion(states), tasks)

    def decode(self, motion: Float[Array, "batch input"], tasks: Int[Array, "batch"]) -> Array:
        return self.decoder(motion, 3 * self.habits(tasks))

    def loss(self, batch: Moments, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        states, tasks, actions = disturbed(batch, key)
        return jnp.abs(self(states, tasks) - actions).mean(), {}


def disturbed(batch: Moments, key: Key[Array, ""]) -> Moments:
    keys, (size, _, width) = jax.random.split(key, 4), batch.states.shape
    jitter = jax.random.exponential(keys[0], (size, 1, 1)) * jax.random.normal(keys[1], batch.states.shape)
    states = batch.states + _JITTER * jitter + _BIAS * jax.random.normal(keys[2], (size, 1, width))
    return Moments(
        states, batch.tasks * jax.random.bernoulli(keys[3], _TOLD_THE_TASK, (size,)), batch.actions
    )


def _patches(x: Array, size: int) -> Array:
    batch, side = len(x), x.shape[1] // size
    return x.reshape(batch, side, size, side, -1).swapaxes(2, 3).reshape(batch, side, side, -1)


def _with_neighbours(x: Float[Array, "batch side side channel"]) -> Array:
    side, padded = x.shape[1], jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    corners = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)
    return jnp.concatenate(
        [padded[:, top : top + side, left : left + side] for top, left in corners], axis=-1
    )


def with_motion(frames: Float[Array, "batch frame value"]) -> Float[Array, "batch input"]:
    """The middle frame's values, and every change from one frame to the next."""
    changes = _MOTION_GAIN * jnp.diff(frames, axis=1).reshape(len(frames), -1)
    return jnp.hstack([frames[:, (frames.shape[1] - 1) // 2], changes])
