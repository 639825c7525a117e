"""Simulation processes, one per core.

They are plain subprocesses: forking is unsafe beside JAX's threads, and multiprocessing's spawn
would run the user's script again. OpenGL lives only in them, whatever the user has imported.
"""

import atexit
import functools
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ec2_jax.errors import Preempted, UserError
from ec2_jax.extras import check_installed
from ec2_jax.runtime.parallel import cores, map_ahead

_BUILT_IN_TASKS = "ec2_jax.envs.service:Service"


class Worker:
    """Calls the methods of a service in another process."""

    def __init__(self, number: int, service: str = _BUILT_IN_TASKS) -> None:
        if service == _BUILT_IN_TASKS:
            check_installed("A built-in task", "metaworld")
        self._connection, theirs = multiprocessing.Pipe()
        self._lock = threading.Lock()
        environment = {
            **({"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}),
            **os.environ,
            # The processes already fill the cores.
            "LP_NUM_THREADS": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            # Or glibc keeps the memory of every scene that a worker has ever loaded.
            "MALLOC_MMAP_THRESHOLD_": str(2**20),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        command = [
            sys.executable,
            "-P",
            "-m",
            "ec2_jax.envs.worker",
            str(theirs.fileno()),
            str(number),
            service,
        ]
        with theirs:
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )

    def call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            try:
                self._connection.send((method, arguments))
                reply = self._connection.recv()
            except (EOFError, ConnectionError):
                if self.process.wait() == -signal.SIGTERM:  # It came before the worker could ignore it.
                    raise Preempted("Finished work is kept.") from None
                raise UserError(
                    f"A simulation worker ended with status {self.process.wait()}. "
                    "If memory ran out, ask for fewer workers."
                ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Pool:
    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self.lock = threading.RLock()  # Held by whoever has episodes running in the workers.
        atexit.register(self.close)

    def workers(self, count: int, jobs: int) -> list[Worker]:
        """`count` workers, or one per core if it is 0, and no more than there are jobs."""
        count = min(count or cores(), jobs)
        with self.lock:
            self._workers = [worker for worker in self._workers if worker.process.poll() is None]
            self._workers += [Worker(number) for number in range(len(self._workers), count)]
            return self._workers[:count]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._workers = []


def share_out(workers: Sequence[Worker], method: str, calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """Makes each call on whichever worker is free, and yields the replies in order."""
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def call(arguments: tuple[Any, ...]) -> Any:
        worker = idle.get()
        try:
            return worker.call(method, *arguments)
        finally:
            idle.put(worker)

    return map_ahead(call, calls, len(workers))


POOL = Pool()  # Kept between calls, because a worker takes a second to start.


@functools.cache
def renderer() -> str:
    """What draws the workers' frames."""
    return POOL.workers(1, 1)[0].call("renderer")
