"""Each engine's control steps a second without frames, its time to compile, and the cost of a frame."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import EngineName
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.staging import Staging

_ENGINES: tuple[EngineName, ...] = ("mujoco", "mjx")  # `benchmarks.rollouts` has warp.
_BATCHES = (1, 64, 1024)
_STEPS = 20


def stepping(task: str, engine: EngineName, batches: tuple[int, ...]) -> Row:
    """Random actions. `start_s` is the time to the end of the first step, which includes compiling."""
    setup, rng, row = Setup(task, "left", 32), np.random.default_rng(0), {}
    for batch in batches:
        slots, began = np.arange(batch), time.perf_counter()
        actions = rng.uniform(-1, 1, (batch, 1 + _STEPS, setup.suite.action_size)).astype(np.float32)
        with open_engine(engine, 0, batch) as opened:
            opened.reset(setup, [Start(Purpose.EVALUATION, 0, index) for index in range(batch)])
            opened.step(slots, actions[:, :1])
            ready = time.perf_counter()
            opened.step(slots, actions[:, 1:])
            rate = batch * _STEPS / (time.perf_counter() - ready)
        row[str(batch)] = {"start_s": round(ready - began, 1), "steps_per_s": round(rate, 1)}
    return row


def cold_then_warm(task: str, engine: EngineName) -> Row:
    """Two fresh processes that share an empty cache of compiled programs."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=cache):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
            cold, warm = (fresh.submit(stepping, task, engine, each).result() for each in (_BATCHES, (1,)))
        return {**cold, "cached_start_s": warm["1"]["start_s"]}


def frames(task: str) -> Row:
    """On one core, over the three cameras at 128 px, with and without simplified meshes."""
    os.environ.update(MUJOCO_GL="egl", LP_NUM_THREADS="0")
    from ec2_jax.envs import rendering
    from ec2_jax.envs.simulation import begin

    setup = Setup(task, "left", 128)
    simulation = begin(setup, Start(Purpose.EVALUATION, 0, 0))
    renderers = {"simplified": rendering.Renderer(simulation.model, 128)}
    with mock.patch.object(rendering, "with_simple_meshes", lambda model, _: model):
        renderers["original"] = rendering.Renderer(simulation.model, 128)
    expert, seconds, errors = simulation.expert(), {name: [] for name in renderers}, []  # type: ignore[var-annotated]
    for step in range(50):
        simulation.step(expert(step))
        for camera in setup.suite.cameras.values():
            images = []
            for name, renderer in renderers.items():
                began = time.perf_counter()
                images.append(renderer.render(simulation.data.qpos, Staging(camera), None))
                seconds[name].append(time.perf_counter() - began)
            errors.append(np.abs(images[0].astype(int) - images[1]).mean())
    times = {name: round(1000 * np.mean(each[3:]), 1) for name, each in seconds.items()}
    return {**times, "pixel_error": round(np.mean(errors), 2)}


def main() -> None:
    parser = arguments("engines", __doc__)
    parser.add_argument("--tasks", nargs="+", default=["assembly", "kitchen-microwave"])
    options = parser.parse_args()
    record = Record(options.output)

    def rows() -> Iterator[list[Any]]:
        for task in options.tasks:
            for engine in _ENGINES:
                row = record.row(f"{task}, {engine}", cold_then_warm, task, engine)
                rates = (f"{row[str(batch)]['steps_per_s']:,.0f}" for batch in _BATCHES)
                starts = (row[str(batch)]["start_s"] for batch in _BATCHES)
                yield [f"`{task}`", engine, *rates, *starts, row["cached_start_s"]]

    sizes = [f"{batch:,}" for batch in _BATCHES]
    header = ["Task", "Engine", f"Steps/s at {sizes[0]}", *sizes[1:], f"Start, s, at {sizes[0]}", *sizes[1:]]
    print_table([*header, "At 1, cached"], rows())
    print_table(
        ["Task", "Simplified, ms", "Original, ms", "Mean pixel error, of 255"],
        ([f"`{task}`", *record.row(f"{task}, frames", frames, task).values()] for task in options.tasks),
    )


if __name__ == "__main__":
    main()
