"""Batched physics. An engine supplies `reset`, `step` and `observe`."""

import abc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from ec2_jax.envs.gym.setup import GymSetup
from ec2_jax.envs.pool import Worker
from ec2_jax.envs.setup import Setup, Start

AnySetup = Setup | GymSetup
Slots = Int[np.ndarray, "batch"]  # Which of the episodes given to `reset` are meant.
Observation = tuple[UInt8[np.ndarray, "batch size size 3"], Float[np.ndarray, "batch proprio"]]


class Ending(NamedTuple):
    """What an environment adds to the steps' flags once an episode is over."""

    judged: bool = True  # Whether it ever said if the task was solved.
    best_reward: float | None = None
    solved: bool | None = None  # At its last step, which may have come before the horizon.


class Engine(abc.ABC):
    @abc.abstractmethod
    def reset(self, setup: Any, starts: Sequence[Start]) -> None: ...

    @abc.abstractmethod
    def step(
        self, slots: Slots, actions: Float[np.ndarray, "batch chunk action"]
    ) -> Bool[np.ndarray, "batch chunk"]:
        """Plays each episode's actions, and says after each one whether the task is solved."""

    @abc.abstractmethod
    def observe(self, slots: Slots) -> Observation: ...

    @abc.abstractmethod
    def positions(self, slots: Slots) -> Float[np.ndarray, "batch joint"]:
        """Every joint's, for checks of the physics. No policy sees them."""

    def ended(self, slots: Slots, succeeded: Bool[np.ndarray, "batch"]) -> Bool[np.ndarray, "batch"]:
        """Which episodes are over before the horizon."""
        return succeeded

    def endings(self, slots: Slots) -> list[Ending]:
        return [Ending()] * len(slots)


class Workers:
    """Each episode lives in one worker process."""

    def __init__(self, workers: Sequence[Worker], threads: ThreadPoolExecutor) -> None:
        self._workers, self._threads = workers, threads

    def scatter(self, method: str, jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Sends each job to the worker that owns its slot, and returns the replies in order."""
        owners = [job[0] % len(self._workers) for job in jobs]

        def call(owner: int) -> Iterator[Any]:
            share = [job for job, its_owner in zip(jobs, owners, strict=True) if its_owner == owner]
            return iter(self._workers[owner].call(method, share))

        busy = set(owners)
        replies = dict(zip(busy, self._threads.map(call, busy), strict=True))
        return [next(replies[owner]) for owner in owners]


class WorkerEngine(Engine):
    """The workers play the episodes: on MuJoCo's C engine, unless they serve something else."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def reset(self, setup: AnySetup, starts: Sequence[Start]) -> None:
        self._workers.scatter("reset", [(slot, setup, start) for slot, start in enumerate(starts)])

    def step(
        self, slots: Slots, actions: Float[np.ndarray, "batch chunk action"]
    ) -> Bool[np.ndarray, "batch chunk"]:
        return np.array(self._workers.scatter("step", list(zip(slots, actions, strict=True))))

    def observe(self, slots: Slots) -> Observation:
        images, proprio = zip(*self._workers.scatter("observe", [(slot,) for slot in slots]), strict=True)
        return np.stack(images), np.stack(proprio)

    def positions(self, slots: Slots) -> Float[np.ndarray, "batch joint"]:
        return np.stack(
            [each.qpos for each in self._workers.scatter("snapshot", [(slot,) for slot in slots])]
        )
