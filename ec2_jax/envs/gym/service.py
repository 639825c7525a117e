"""One Gymnasium environment in a worker process."""

import pickle
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from ec2_jax.data.video import as_frame
from ec2_jax.envs.engine import Ending
from ec2_jax.envs.gym import observations
from ec2_jax.envs.gym.setup import GymSetup, Recipe
from ec2_jax.envs.setup import Start
from ec2_jax.errors import NonFiniteError, UserError

# Between one run's seeds and the next's. At seed 0 they are PushT's published ones, far from demonstrations'.
_SEED_STRIDE = 100_000
_SUCCESS_KEYS = ("is_success", "success")


class GymService:
    """Each method takes a list of jobs, as `Workers.scatter` sends them. Here it has one."""

    def __init__(self, number: int) -> None:
        self._env: Any = None

    def describe(self, recipe: Recipe) -> GymSetup:
        env, name = self._made(recipe), recipe.name
        if not isinstance(env.action_space, gymnasium.spaces.Box):
            raise UserError(f"{name} has the action space {env.action_space}. Wrap it so that it is a Box.")
        self._parts = observations.parts_of(env.reset(seed=0)[0])
        image = observations.choose_image(self._parts, recipe.reading.image, name)
        state = observations.choose_state(self._parts, recipe.reading.state, name)
        sizes = len(observations.state_of(self._parts, state)), int(np.prod(env.action_space.shape))
        time_limit = env.spec.max_episode_steps if env.spec else None
        return GymSetup(
            recipe, image, state, self._frame(image).shape, *sizes, env.metadata.get("render_fps"), time_limit
        )

    def reset(self, jobs: Sequence[tuple[int, GymSetup, Start]]) -> list[None]:
        ((_, self._setup, start),) = jobs
        observation, _ = self._made(self._setup.recipe).reset(
            seed=_SEED_STRIDE * (start.seed + 1) + start.index
        )
        self._parts = observations.parts_of(observation)
        self._ended, self._solved, self._judged, self._best_reward = False, False, False, -np.inf
        return [None]

    def step(self, jobs: Sequence[tuple[int, np.ndarray]]) -> list[list[bool]]:
        return [[self._step(action) for action in chunk] for _, chunk in jobs]

    def observe(self, jobs: Sequence[tuple[int]]) -> list[tuple[np.ndarray, np.ndarray]]:
        proprio = observations.state_of(self._parts, self._setup.state)
        if not np.isfinite(proprio).all():
            raise NonFiniteError(f"{self._setup.task} gave the state {proprio}, so there is no score.")
        return [(self._frame(self._setup.image), proprio)]

    def ended(self, jobs: Sequence[tuple[int]]) -> list[bool]:
        return [self._ended]

    def ending(self, jobs: Sequence[tuple[int]]) -> list[Ending]:
        return [Ending(self._judged, self._best_reward, self._solved)]

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _step(self, action: np.ndarray) -> bool:
        if self._ended:
            return False
        space = self._env.action_space
        observation, reward, terminated, truncated, info = self._env.step(
            action.reshape(space.shape).astype(space.dtype)
        )
        if not np.isfinite(reward):
            raise NonFiniteError(f"{self._setup.task} gave the reward {reward}, so there is no score.")
        flags = [bool(info[key]) for key in _SUCCESS_KEYS if key in info]
        self._parts, self._ended = observations.parts_of(observation), bool(terminated or truncated)
        self._solved, self._judged = any(flags), self._judged or bool(flags)
        self._best_reward = max(self._best_reward, float(reward))
        return self._solved

    def _made(self, recipe: Recipe) -> Any:
        if self._env is None:
            try:
                self._env = pickle.loads(recipe.factory)()
            except Exception as error:
                raise UserError(f"Cannot make {recipe.name}: {error!r}. Check it and its options.") from None
            if not isinstance(self._env, gymnasium.Env):
                raise UserError(f"{recipe.name} gave {self._env!r}. Return one Gymnasium environment.")
        return self._env

    def _frame(self, key: str) -> np.ndarray:
        if key != "render":
            return as_frame(self._parts[key])
        if self._env.render_mode != "rgb_array":
            raise UserError(
                "To take its frames from render, make the environment with render_mode='rgb_array'."
            )
        return as_frame(self._env.render())
