"""Opens an engine by name."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ec2_jax.config import EngineName
from ec2_jax.envs.engine import Engine, WorkerEngine, Workers
from ec2_jax.envs.pool import POOL


@contextlib.contextmanager
def open_engine(name: EngineName, workers: int, episodes: int) -> Iterator[Engine]:
    with POOL.lock:
        chosen = POOL.workers(workers, episodes)
        with ThreadPoolExecutor(len(chosen)) as threads, ThreadPoolExecutor(1) as drawing:
            if name == "mujoco":
                yield WorkerEngine(Workers(chosen, threads))
                return
            chosen[0].call(
                "renderer"
            )  # A worker names missing GL libraries; importing MuJoCo here would not.
            if name == "warp":
                from ec2_jax.envs.warp.world import warp_world
                from ec2_jax.envs.world import WorldEngine

                yield WorldEngine(Workers(chosen, threads), functools.partial(warp_world, episodes))
                return
            from ec2_jax.envs.mjx.engine import MjxEngine

            yield MjxEngine(Workers(chosen, threads), drawing)
