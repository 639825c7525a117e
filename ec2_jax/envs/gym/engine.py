"""Plays a Gymnasium environment's episodes, one in each worker: many cannot share a process."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool

from ec2_jax.envs.engine import Ending, Slots, WorkerEngine, Workers
from ec2_jax.envs.pool import Worker


class GymEngine(WorkerEngine):
    def ended(self, slots: Slots, succeeded: Bool[np.ndarray, "batch"]) -> Bool[np.ndarray, "batch"]:
        """The environment says when, since its reward may still rise after a success."""
        return np.array(self._workers.scatter("ended", [(slot,) for slot in slots]))

    def endings(self, slots: Slots) -> list[Ending]:
        return self._workers.scatter("ending", [(slot,) for slot in slots])


@contextlib.contextmanager
def gym_workers(count: int) -> Iterator[list[Worker]]:
    """Fresh ones, so that they have the user's code as it is now, and no other scene's OpenGL state."""
    workers = [Worker(number, "ec2_jax.envs.gym.service:GymService") for number in range(count)]
    try:
        yield workers
        for worker in workers:
            worker.call("close")
    finally:
        for worker in workers:
            worker.kill()


@contextlib.contextmanager
def open_gym_engine(episodes: int) -> Iterator[GymEngine]:
    with ThreadPoolExecutor(episodes) as threads, gym_workers(episodes) as workers:
        yield GymEngine(Workers(workers, threads))
