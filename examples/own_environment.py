"""A Gymnasium environment from outside the package: steer a red dot to a green one.

docs/extending.md records demonstrations in it and trains a policy, which this scores:

    ec2-jax evaluate --policy runs/reach/policy --config.tasks=examples.own_environment:Reach

In Python, `ec2_jax.evaluate(policy, Reach)` does the same, and `ec2_jax.evaluate(steer, Reach)` scores
the function below.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 32


class Reach(gymnasium.Env):
    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, steps: int = 20) -> None:
        self._steps, position = steps, spaces.Box(0, 1, (2,))
        self.action_space = spaces.Box(-1, 1, (2,))
        frames = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.observation_space = spaces.Dict(pixels=frames, position=position, goal=position)
        self.spec = gymnasium.envs.registration.EnvSpec("Reach-v0", max_episode_steps=steps)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._goal = self.np_random.uniform(0.1, 0.9, (2, 2)).astype(np.float32)
        self._taken = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._position = (self._position + 0.1 * action.clip(-1, 1)).clip(0, 1)
        self._taken += 1
        distance = float(np.linalg.norm(self._position - self._goal))
        arrived = distance < 0.08
        return self._observe(), 1 - distance, arrived, self._taken == self._steps, {"is_success": arrived}

    def _observe(self) -> dict[str, np.ndarray]:
        pixels, centres = np.zeros((SIDE, SIDE, 3), np.uint8), (np.indices((SIDE, SIDE)).T + 0.5) / SIDE
        for channel, point in enumerate([self._position, self._goal]):
            pixels[np.linalg.norm(centres - point, axis=-1) < 0.1, channel] = 255
        return {"pixels": pixels, "position": self._position, "goal": self._goal}


def steer(images: np.ndarray, proprio: np.ndarray) -> np.ndarray:
    """Heads for the green pixels."""
    green = images[..., 1, None] / 255
    goals = (green * (np.indices((SIDE, SIDE)).T + 0.5) / SIDE).sum((1, 2)) / green.sum((1, 2))
    return (10 * (goals - proprio)).clip(-1, 1)
