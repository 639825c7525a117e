"""The `mjx` engine: physics on the device, starts and frames from the C engine's workers."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Bool, Float

from ec2_jax.envs.engine import Engine, Observation, Slots, Workers
from ec2_jax.envs.mjx.physics import State
from ec2_jax.envs.mjx.programs import block_size, program
from ec2_jax.envs.setup import Setup, Start, diverged
from ec2_jax.runtime.blocks import in_blocks


class MjxEngine(Engine):
    """Between looks the state, a few hundred numbers an episode, waits on the host.

    The renderer needs it there anyway, and the live episodes can then be packed into full blocks.
    """

    def __init__(self, workers: Workers, drawing: ThreadPoolExecutor) -> None:
        self._workers, self._drawing = workers, drawing

    def reset(self, setup: Setup, starts: Sequence[Start]) -> None:
        self._workers.scatter("reset", [(slot, setup, start) for slot, start in enumerate(starts)])
        self._setup, self._stepped = setup, False
        self._program = program(setup.task, setup.protocol, lambda: self._workers.scatter("model", [(0,)])[0])
        snapshots = self._workers.scatter("snapshot", [(slot,) for slot in range(len(starts))])
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, dtype=np.float32), *snapshots)
        self._state: State = in_blocks(self._program.reset, block_size(), stacked)
        self._frames: dict[int, tuple[Future[list[np.ndarray]], int]] = {}

    def step(
        self, slots: Slots, actions: Float[np.ndarray, "batch chunk action"]
    ) -> Bool[np.ndarray, "batch chunk"]:
        watched = bool(self._frames)

        def play(slots: Slots, state: State, actions: np.ndarray) -> tuple[State, np.ndarray]:
            flags = []
            for action in actions.swapaxes(0, 1):
                state = self._program.step(state, action)
                flags.append((state.solved, state.sound))
            state = jax.device_get(state)
            solved, sound = np.transpose(jax.device_get(flags), (1, 2, 0))
            if not sound.all():
                raise diverged(self._setup)
            if watched:  # The workers draw this block while the device steps the next.
                self._draw(slots, state.physics.qpos)
            return state, solved

        before = jax.tree.map(lambda leaf: leaf[slots], self._state)
        after, solved = in_blocks(play, block_size(), slots, before, actions, compiled=self._stepped)
        self._stepped = True
        for leaf, rows in zip(jax.tree.leaves(self._state), jax.tree.leaves(after), strict=True):
            leaf[slots] = rows
        return solved

    def observe(self, slots: Slots) -> Observation:
        if undrawn := [slot for slot in slots.tolist() if slot not in self._frames]:
            self._draw(np.array(undrawn), self.positions(np.array(undrawn)))
        images = [frames.result()[row] for frames, row in map(self._frames.__getitem__, slots.tolist())]
        return np.stack(images), np.asarray(self._state.proprio)[slots]

    def positions(self, slots: Slots) -> Float[np.ndarray, "batch joint"]:
        return self._state.physics.qpos[slots]

    def _draw(self, slots: Slots, qpos: Float[np.ndarray, "batch joint"]) -> None:
        jobs = dict(zip(slots.tolist(), qpos, strict=True))  # A block's padding repeats its last slot.
        frames = self._drawing.submit(self._workers.scatter, "draw", list(jobs.items()))
        self._frames |= {slot: (frames, row) for row, slot in enumerate(jobs)}
