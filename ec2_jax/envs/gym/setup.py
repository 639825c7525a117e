"""A Gymnasium environment as the rollout loop sees it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ec2_jax.config import EnvironmentConfig

# An id, a factory's import path, or a factory.
Source = str | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make the environment and to read its observations."""

    name: str
    factory: bytes = dataclasses.field(repr=False)  # Pickled by this run, for its own workers.
    reading: EnvironmentConfig


@dataclasses.dataclass(frozen=True)
class GymSetup:
    recipe: Recipe
    image: str
    state: tuple[str, ...]
    image_shape: tuple[int, ...]
    proprio_size: int
    action_size: int
    control_rate: float | None
    time_limit: int | None

    @property
    def task(self) -> str:
        return self.recipe.name

    @property
    def film_stride(self) -> int:
        return max(1, round((self.control_rate or 10) / 10))

    def record(self) -> dict[str, Any]:
        about = {"task": self.task, "options": self.recipe.reading.options, "state": self.state}
        return {**about, "camera": self.image, "image_size": self.image_shape[0]}
