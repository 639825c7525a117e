"""What an episode's pictures add to its physics: the camera, the light and a distractor."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ec2_jax.config import perturbations
from ec2_jax.envs.cameras import Camera
from ec2_jax.envs.setup import Setup, Start

CAMERA_SHIFT = 0.02  # Metres.
_LIGHT_CHANGE = (0.2, 0.4)  # The share by which all the lamps dim or brighten.
_TINT = 0.1  # Of each colour, either way.
_CLEARANCE = 5  # Between the distractor and the task's object, in the distractor's half sides.


class Prop(NamedTuple):
    """A cube that is drawn, and that nothing can touch."""

    position: Float[np.ndarray, "3"]
    half_side: float
    colour: Float[np.ndarray, "3"]


class Staging(NamedTuple):
    camera: Camera
    light: Float[np.ndarray, "3"] = np.ones(3)  # Multiplies each lamp's red, green and blue.
    distractor: Prop | None = None


def stage(
    setup: Setup, start: Start, object_position: Float[np.ndarray, "3"], table_shift: Float[np.ndarray, "3"]
) -> Staging:
    names, staging = perturbations(setup.perturbation), Staging(setup.view)
    if "camera" in names:
        staging = staging._replace(camera=_shifted(setup.view, start.stream("camera")))
    if "light" in names:
        rng = start.stream("light")
        gain = 1 + rng.choice((-1, 1)) * rng.uniform(*_LIGHT_CHANGE)
        staging = staging._replace(light=gain * (1 + rng.uniform(-_TINT, _TINT, 3)))
    if "distractor" in names:
        rng, (low, high, half_side) = start.stream("distractor"), setup.suite.clutter
        spots = rng.uniform(low, high, (64, 3)) + table_shift + (0, 0, half_side)
        clear = np.linalg.norm(spots - object_position, axis=1) > _CLEARANCE * half_side
        staging = staging._replace(distractor=Prop(spots[clear.argmax()], half_side, rng.uniform(0, 1, 3)))
    return staging


def _shifted(camera: Camera, rng: np.random.Generator) -> Camera:
    """It keeps its direction, so the whole picture moves."""
    step = rng.standard_normal(3)
    step *= CAMERA_SHIFT / np.linalg.norm(step)
    return dataclasses.replace(
        camera, position=tuple(step + camera.position), target=tuple(step + camera.target)
    )
