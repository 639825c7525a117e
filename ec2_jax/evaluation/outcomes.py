"""An evaluation's episodes, and their scores."""

import dataclasses
from typing import Any

import numpy as np

from ec2_jax.analysis.statistics import stratified_interval, wilson_interval
from ec2_jax.config import Rule
from ec2_jax.data.video import encode_mp4
from ec2_jax.envs.engine import AnySetup
from ec2_jax.evaluation.rollout import Rollout


@dataclasses.dataclass(frozen=True)
class Evaluation:
    setup: AnySetup
    seed: int
    engine: str
    renderer: str  # Empty where the environment draws for itself.
    horizon: int
    rule: Rule
    perturbation: str
    mismatches: list[str]
    episodes: list[Rollout] = dataclasses.field(repr=False)
    instructions: list[str] = dataclasses.field(repr=False)  # Each episode's, in words.

    @property
    def success_rate(self) -> float | None:
        """None if the environment never says whether the task is solved."""
        return None if self._successes is None else self._successes / len(self.episodes)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval for the success rate."""
        return None if self._successes is None else wilson_interval(self._successes, len(self.episodes))

    @property
    def best_reward(self) -> float | None:
        """The mean of each episode's highest reward. None for a built-in task, which has no rewards."""
        return float(np.mean(self._rewards)) if self._rewards else None

    @property
    def reward_interval(self) -> tuple[float, float] | None:
        """A 95% bootstrap interval for `best_reward`. It needs two episodes."""
        return stratified_interval(np.array([self._rewards])) if len(self._rewards) > 1 else None

    @property
    def _successes(self) -> int | None:
        judged = [each.success for each in self.episodes if each.success is not None]
        return sum(judged) if judged else None

    @property
    def _rewards(self) -> list[float]:
        return [each.best_reward for each in self.episodes if each.best_reward is not None]

    def films(self) -> list[bytes]:
        """The filmed episodes as MP4."""
        rate = (self.setup.control_rate or 10) / self.setup.film_stride
        return [encode_mp4(each.frames, rate) for each in self.episodes if each.frames]

    def record(self) -> dict[str, Any]:
        """As results.json holds it."""
        names = ["seed", "engine", "renderer", "horizon", "rule", "perturbation", "mismatches"]
        names += ["success_rate", "interval"]
        names += ["best_reward", "reward_interval"] * bool(self._rewards)
        episodes = [
            {
                "start": each.start.index,
                "instruction": words,
                "success": each.success,
                "first_success": each.first_success,
                **({"best_reward": each.best_reward} if self._rewards else {}),
            }
            for each, words in zip(self.episodes, self.instructions, strict=True)
        ]
        return {**self.setup.record(), **{name: getattr(self, name) for name in names}, "episodes": episodes}
