"""What both sides share. LeRobot's Python imports this too, so it needs nothing of ours."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium

Result = dict[str, Any]
_TIMED_SECONDS, _MOST_CALLS = 3, 300


def environment() -> gymnasium.Env:
    return gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")


class Clock:
    """Seconds since the process was launched, but for the saving of checkpoints."""

    def __init__(self, launched: float) -> None:
        self._origin = launched
        self.checkpoints: list[Result] = []

    def now(self) -> float:
        return time.time() - self._origin

    @contextlib.contextmanager
    def saving(self, step: int, path: Path) -> Iterator[None]:
        reached = self.now()
        yield
        self.checkpoints.append({"step": step, "seconds": round(reached, 1), "name": path.name})
        self._origin = time.time() - reached


def median_ms(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < _MOST_CALLS:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return round(1e3 * statistics.median(times), 2)


def serve(*jobs: Callable[..., Result]) -> None:
    """The command line is a job's name, its arguments as JSON, and the file for its result."""
    name, arguments, output = sys.argv[1:]
    result = {job.__name__: job for job in jobs}[name](**json.loads(arguments))
    Path(output).write_text(json.dumps(result))
