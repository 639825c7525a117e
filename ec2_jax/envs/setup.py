"""What identifies a simulated episode: its setup and its start."""

import dataclasses
import enum
import functools
import importlib.metadata
import zlib
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from ec2_jax.envs.cameras import CAMERAS, Camera
from ec2_jax.envs.suite import Suite
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import NonFiniteError, UserError, check_choice

_SCENE_VERSION = 3  # Raise it when a change here alters the pixels or the physics.


@dataclasses.dataclass(frozen=True)
class Setup:
    task: str
    camera: str
    image_size: int
    starts_from: str = ""  # A task in the same scene whose range of starts to use.
    protocol: str = "own"  # Whose test says if a step is solved. R3M's is the stricter for some tasks.
    perturbation: str = ""

    def __post_init__(self) -> None:
        check_choice("task", self.task, TASKS)
        check_choice("task", self.starts_from or self.task, TASKS)
        check_choice("camera", self.camera, CAMERAS)
        if TASKS[self.starts_from or self.task].suite is not self.suite:
            raise foreign_starts(self)

    @property
    def suite(self) -> Suite:
        return TASKS[self.task].suite

    @property
    def view(self) -> Camera:
        return self.suite.cameras[self.camera]

    @property
    def action_size(self) -> int:
        return self.suite.action_size

    @property
    def control_rate(self) -> float:
        return self.suite.control_rate

    @property
    def film_stride(self) -> int:
        return self.suite.film_stride

    def record(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class Purpose(enum.IntEnum):
    """Each draws starts from its own stream, so no seed can score a policy on its demonstrations."""

    CORPUS = 0
    DEMONSTRATION = 1
    INSTRUCTION = 2
    EVALUATION = 3
    MOVED = 4  # Where the `object` perturbation puts things.


@dataclasses.dataclass(frozen=True)
class Start:
    """Leaves the task out, so that two tasks in one scene can leave from the same state."""

    purpose: Purpose
    seed: int
    index: int
    attempt: int = 0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng([int(self.purpose), self.seed, self.index, self.attempt])

    def stream(self, name: str) -> np.random.Generator:
        """Draws of their own, which leave the start and each other's as they are."""
        key = zlib.crc32(name.encode())
        return np.random.default_rng([int(self.purpose), self.seed, self.index, self.attempt, key])


class Snapshot(NamedTuple):
    """All that one engine needs to carry on the other's episode."""

    qpos: Float[Any, "joint"]
    qvel: Float[Any, "dof"]
    qacc_warmstart: Float[Any, "dof"]
    mocap_pos: Float[Any, "mocap 3"]
    mocap_quat: Float[Any, "mocap 4"]
    body_pos: Float[Any, "body 3"]
    # MetaWorld's tasks also have a point for the object to reach, and a box that holds the hand's target.
    goal: Float[Any, "3"] = np.zeros(3)
    mocap_limits: Float[Any, "2 3"] = np.zeros((2, 3))


class Scenery(NamedTuple):
    """What stays as it is through an episode: all that no joint moves, and the camera's view of it."""

    geom_xpos: Float[Any, "geom 3"]
    light_xpos: Float[Any, "light 3"]
    light_xdir: Float[Any, "light 3"]
    camera_position: Float[Any, "3"]
    camera_axes: Float[Any, "3 3"]  # As `Camera.axes`.
    pixels: UInt8[Any, "size size 3"]
    depth: Float[Any, "size size"]  # In metres, along the camera's axis.


def foreign_starts(setup: Setup) -> UserError:
    return UserError(
        f"{setup.task} cannot take its starts from {setup.starts_from}, which has another scene. "
        "Leave starts_from empty."
    )


def diverged(setup: Setup) -> NonFiniteError:
    return NonFiniteError(f"The physics of {setup.task} diverged, so the episode has no outcome.")


@functools.cache
def simulator_versions(suite: Suite) -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("mujoco", suite.package)}
    return {**versions, "scene": str(_SCENE_VERSION)}
