"""Times contenders in turn on the same cores, each in a process of its own so that its memory is its own."""

import contextlib
import multiprocessing
import os
import pkgutil
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.record import Row

_SETTLE = 0.25  # Seconds for the last contender's threads to stop spinning.


class Entry(NamedTuple):
    run: Callable[[], Any]  # One round of work, already compiled.
    units: float  # Steps or frames in a round.
    outputs: Mapping[str, Any]  # What it computes from the case. Contenders must agree on these.
    compile_seconds: float = 0.0
    variant: str = ""
    tried: Mapping[str, float] = {}  # Each variant's milliseconds a unit.
    case: Any = None  # From the first contender: the weights and inputs for the others.
    flops: float = 0.0  # Of a unit's matmuls.
    close: Callable[[], Any] | None = None


def seconds(run: Callable[[], Any]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def contest(contenders: Mapping[str, str], settings: Mapping[str, Any], rounds: int, tolerance: float) -> Row:
    """`contenders` are import paths of functions that give an `Entry`. The first gets the `settings`."""
    context = multiprocessing.get_context("spawn")
    row: Row = {}
    with contextlib.ExitStack() as stack:
        connections, case, expected = {}, settings, None
        for name, path in contenders.items():
            connections[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, path, case))
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(connections[name].close)
            entry: Entry = connections[name].recv()
            if expected is None:
                case, expected = entry.case, entry.outputs
            row[name] = {
                "variant": entry.variant,
                "tried_ms": {variant: round(ms, 3) for variant, ms in entry.tried.items()},
                "flops": entry.flops,
                "compile_s": round(entry.compile_seconds, 1),
                "difference": difference(entry.outputs, expected, tolerance),
            }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, connection in connections.items():
                time.sleep(_SETTLE)
                connection.send("run")
                milliseconds, row[name]["peak_mib"] = connection.recv()
                times[name].append(milliseconds)
    return {name: {"ms": round(statistics.median(times[name]), 4), **row[name]} for name in row}


def difference(outputs: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> float:
    """The largest among the outputs, each relative to its own size."""
    gaps = {
        name: float(
            np.abs(np.subtract(value, expected[name])).max() / max(np.abs(expected[name]).max(), 1e-4)
        )
        for name, value in outputs.items()
    }
    if wrong := {name: gap for name, gap in gaps.items() if not gap <= tolerance}:
        raise AssertionError(f"The contenders compute different things: {wrong}")
    return float(f"{max(gaps.values(), default=0):.1g}")


def _serve(connection: Connection, path: str, case: Any) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share a GPU's memory.
    entry: Entry = pkgutil.resolve_name(path)(case)
    connection.send(entry._replace(run=None, close=None))  # type: ignore[arg-type]
    with contextlib.suppress(EOFError):
        while connection.recv():
            connection.send((1e3 * seconds(entry.run) / entry.units, _peak_mib()))
    if entry.close:
        entry.close()


def _peak_mib() -> int:
    """Summed over this process and its workers. Linux alone keeps each one's high-water mark."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return total // 1024
