"""The car, its written controller and the judging of a drive, in pure JAX for one car."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from ec2_jax.lcil import town

# Position east and north, then velocity. That is the whole state: the car points where it is going.
Observation = Float[Array, "4"]
Action = Float[Array, "2"]  # Steering to the left and acceleration, each from -1 to 1.
Line = Float[Array, "point 2"]

HORIZON = 140
_SECONDS = 0.2
_CURVATURE = 4.0  # At full lock.
_SPEEDS = (0.1, 1.5)
_LOOK_AHEAD = 0.5
_START_SPREAD = (0.15, 0.25, 0.25, 0.25)  # Across, along, heading and speed, each way.


class Drive(NamedTuple):
    observations: Float[Array, "time 4"]
    actions: Float[Array, "time 2"]  # As chosen, before any noise.
    under_way: Bool[Array, "time"]  # False from the finish on.
    followed: Bool[Array, ""]  # It reached the finish, and never left the route's roads.


def start(key: Key[Array, ""], line: Line) -> Observation:
    across, along, heading, speed = jnp.array(_START_SPREAD) * jax.random.uniform(key, (4,), minval=-1)
    return _observation(
        line[0] + jnp.array([across, along + _START_SPREAD[1]]), jnp.pi / 2 + heading, 0.8 + speed
    )


def step(observation: Observation, action: Action) -> Observation:
    steering, acceleration = action.clip(-1, 1)
    heading, speed = _motion(observation)
    speed = jnp.clip(speed + _SECONDS * acceleration, *_SPEEDS)
    turn = _SECONDS * speed * _CURVATURE * steering
    midway = heading + turn / 2
    moved = _SECONDS * speed * jnp.array([jnp.cos(midway), jnp.sin(midway)])
    return _observation(observation[:2] + moved, heading + turn, speed)


def controller(line: Line, observation: Observation) -> Action:
    """Pure pursuit of a point on the centre line, slowing for corners."""
    heading, speed = _motion(observation)
    nearest = _distances(line, observation).argmin()
    spacing = jnp.linalg.norm(line[1] - line[0])
    aim = (
        line[jnp.minimum(nearest + jnp.rint(_LOOK_AHEAD / spacing).astype(int), len(line) - 1)]
        - observation[:2]
    )
    bearing = jnp.arctan2(aim[1], aim[0]) - heading
    steering = jnp.clip(2 * jnp.sin(bearing) / (jnp.linalg.norm(aim) + 1e-6) / _CURVATURE, -1, 1)
    return jnp.array([steering, jnp.clip(2 * (1.1 - 0.5 * jnp.abs(steering) - speed), -1, 1)])


def drive(
    policy: Callable[[Observation], Action], line: Line, key: Key[Array, ""], noise: float = 0.0
) -> Drive:
    """From a random start of the route whose centre `line` it is. `noise` disturbs the actions played."""
    start_key, noise_key = jax.random.split(key)

    def advance(observation: Observation, disturbance: Action) -> tuple[Observation, Any]:
        action = policy(observation)
        return step(observation, action + disturbance), (observation, action)

    disturbances = noise * jax.random.normal(noise_key, (HORIZON, 2))
    _, (observations, actions) = jax.lax.scan(advance, start(start_key, line), disturbances)
    under_way = jnp.cumsum(observations[:, 1] >= line[-1, 1] - town.RUN_OUT) == 0
    return Drive(observations, actions, under_way, followed(line, observations, under_way))


def followed(
    line: Line, observations: Float[Array, "time 4"], under_way: Bool[Array, "time"]
) -> Bool[Array, ""]:
    on_road = jax.vmap(_distances, (None, 0))(line, observations).min(1) <= town.HALF_WIDTH
    return (on_road | ~under_way).all() & ~under_way[-1]


def _distances(line: Line, observation: Observation) -> Float[Array, "point"]:
    return jnp.hypot(line[:, 0] - observation[0], line[:, 1] - observation[1])


def _motion(observation: Observation) -> tuple[Array, Array]:
    return jnp.arctan2(observation[3], observation[2]), jnp.hypot(observation[2], observation[3])


def _observation(position: Array, heading: Array, speed: Array) -> Observation:
    return jnp.array([*position, speed * jnp.cos(heading), speed * jnp.sin(heading)])
