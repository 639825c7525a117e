"""What identifies a simulated episode: its setup and its start."""

import dataclasses
import enum
import functools
import importlib.metadata

import numpy as np

from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import check_choice

_SCENE_VERSION = 1  # Raise it when a change here alters the pixels or the physics.


@dataclasses.dataclass(frozen=True)
class Setup:
    task: str
    camera: str
    image_size: int
    starts_from: str = ""  # A task in the same scene whose range of starts to use.

    def __post_init__(self) -> None:
        check_choice("task", self.task, TASKS)
        check_choice("task", self.starts_from or self.task, TASKS)
        check_choice("camera", self.camera, CAMERAS)


class Purpose(enum.IntEnum):
    """Each draws starts from its own stream, so no seed can score a policy on its demonstrations."""

    CORPUS = 0
    DEMONSTRATION = 1
    INSTRUCTION = 2
    EVALUATION = 3


@dataclasses.dataclass(frozen=True)
class Start:
    """Leaves the task out, so that two tasks in one scene can leave from the same state."""

    purpose: Purpose
    seed: int
    index: int
    attempt: int = 0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng([int(self.purpose), self.seed, self.index, self.attempt])


@functools.cache
def simulator_versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("mujoco", "metaworld")}
    return {**versions, "scene": str(_SCENE_VERSION)}
