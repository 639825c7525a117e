"""A built-in task as a Gymnasium environment."""

import weakref
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from ec2_jax.config import DemonstrationConfig, from_dict
from ec2_jax.envs.pool import Worker
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.errors import NonFiniteError

Observation = dict[str, np.ndarray]
_REACH = 10.0  # Metres or radians: beyond any robot here.


class TaskEnv(gymnasium.Env[Any, np.ndarray]):
    """A step that solves the task earns 1. The episode terminates once the task's own rule is met.

    The simulator runs in a worker, so the caller needs no MUJOCO_GL and keeps its own OpenGL context.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    def __init__(self, task: str, render_mode: str | None = None, **view: Any) -> None:
        """`view` takes `camera`, `image_size` and `starts_from`."""
        checked = from_dict(DemonstrationConfig, view)
        self._setup = setup = Setup(task, checked.camera, checked.image_size, checked.starts_from)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": setup.control_rate}  # type: ignore[misc]
        self.action_space = spaces.Box(-1, 1, (setup.action_size,), np.float32)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (setup.image_size, setup.image_size, 3), np.uint8),
            proprio=spaces.Box(-_REACH, _REACH, (setup.suite.proprio_size,), np.float32),
        )
        self._worker = Worker(0)
        self._finalizer = weakref.finalize(self, self._worker.kill)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._solved: list[bool] = []
        start = Start(Purpose.EVALUATION, int(self.np_random.integers(2**32)), 0)
        self._worker.call("reset", [(0, self._setup, start)])
        return self._observe(), {"instruction": all_sentences(self._setup.task)[0]}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not np.isfinite(chunk := np.asarray(action, np.float32).reshape(1, self._setup.action_size)).all():
            raise NonFiniteError(f"An action must be finite, but is {action}.")
        self._solved += self._worker.call("step", [(0, chunk)])[0]
        success = bool(succeeded(np.array(self._solved), self._setup.suite.protocols["own"].rule))
        return self._observe(), float(self._solved[-1]), success, False, {"is_success": success}

    def render(self) -> Any:
        return self._observe()["image"] if self.render_mode else None

    def close(self) -> None:
        self._finalizer()

    def _observe(self) -> Observation:
        return dict(zip(("image", "proprio"), self._worker.call("observe", [(0,)])[0], strict=True))
