"""What a worker process does for the built-in tasks."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ec2_jax.config import perturbations
from ec2_jax.data.episodes import Episode
from ec2_jax.envs.setup import Purpose, Scenery, Setup, Snapshot, Start
from ec2_jax.errors import UserError

_SET_OFF = 0.1  # Seconds after which the `object` perturbation moves things.


class Service:
    def __init__(self, number: int) -> None:
        # Importing MuJoCo loads the GL libraries, so it is the first thing that can lack them.
        try:
            import mujoco

            from ec2_jax.envs import gl

            gl.choose_gpu(number)
            self._renderer = gl.renderer_name()
        except Exception as error:
            raise UserError(
                f"Cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} ({error}). On Debian or "
                "Ubuntu, unset MUJOCO_GL and run: apt-get install libegl1 libgl1 libgl1-mesa-dri libegl-mesa0"
            ) from None
        from ec2_jax.envs import experts, simulation

        # The default handler also drops a log file in the user's current folder.
        mujoco.set_mju_user_warning(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
        self._record, self._begin = experts.record, simulation.begin
        self._running: dict[int, simulation.Simulation] = {}
        self._unmoved: dict[int, tuple[Start, int]] = {}  # Where the objects will go, and in how many steps.

    def renderer(self) -> str:
        return self._renderer

    def record(self, jobs: Sequence[tuple[Setup, Start]], stride: int) -> list[Episode]:
        return [self._record(setup, start, stride) for setup, start in jobs]

    def reset(self, jobs: Sequence[tuple[int, Setup, Start]]) -> list[None]:
        self._running = {slot: self._begin(setup, start) for slot, setup, start in jobs}
        self._unmoved = {
            slot: (dataclasses.replace(start, purpose=Purpose.MOVED), round(_SET_OFF * setup.control_rate))
            for slot, setup, start in jobs
            if "object" in perturbations(setup.perturbation)
        }
        return [None] * len(jobs)

    def step(self, jobs: Sequence[tuple[int, np.ndarray]]) -> list[list[bool]]:
        return [[self._step(slot, action) for action in chunk] for slot, chunk in jobs]

    def _step(self, slot: int, action: np.ndarray) -> bool:
        running = self._running[slot]
        solved = running.step(action)
        if slot in self._unmoved:
            elsewhere, steps = self._unmoved.pop(slot)
            if steps > 1:
                self._unmoved[slot] = elsewhere, steps - 1
            else:
                self._running[slot] = self._begin(running.setup, elsewhere)
                self._running[slot].take_robot_from(running)
        return solved

    def observe(self, jobs: Sequence[tuple[int]]) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self._running[slot].render(), self._running[slot].proprio) for (slot,) in jobs]

    # The engines on the device take their models, starts and pictures from these.

    def model(self, jobs: Sequence[tuple[int]]) -> list[Any]:
        return [self._running[slot].blank_model() for (slot,) in jobs]

    def snapshot(self, jobs: Sequence[tuple[int]]) -> list[Snapshot]:
        return [self._running[slot].snapshot() for (slot,) in jobs]

    def scenery(self, jobs: Sequence[tuple[int]]) -> list[Scenery]:
        return [self._running[slot].scenery() for (slot,) in jobs]

    def draw(self, jobs: Sequence[tuple[int, np.ndarray]]) -> list[np.ndarray]:
        return [self._running[slot].render(qpos) for slot, qpos in jobs]
