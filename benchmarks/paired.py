"""Plays the same episodes on either engine, while the C engine's true shapes check for overlap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.record import Row
from ec2_jax.config import EngineName
from ec2_jax.envs.engine import Engine, Observation, Slots
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin
from ec2_jax.evaluation.rollout import roll_out
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.runtime.blocks import select_episodes


class Audited(Engine):
    """An engine whose states are mirrored in simulations here, after each call of `step`."""

    def __init__(self, engine: Engine, blind: bool) -> None:
        self._engine, self._blind = engine, blind

    def reset(self, setup: Setup, starts: Sequence[Start]) -> None:
        self._engine.reset(setup, starts)
        self.mirrors = [begin(setup, start) for start in starts]
        self.overlaps, self.steps = np.zeros(len(starts)), 0

    def step(self, slots: Slots, actions: np.ndarray) -> np.ndarray:
        solved = self._engine.step(slots, actions)
        self.steps += actions.shape[1]
        for slot, qpos in zip(slots, self.positions(slots), strict=True):
            mirror = self.mirrors[slot]
            mirror.adopt(qpos)
            # What falls off the table meets the floor on the C engine only.
            off_the_floor = (mirror.data.contact.geom != mirror.model.geom("floor").id).all(1)
            depth = -mirror.data.contact.dist[off_the_floor].min(initial=0)
            self.overlaps[slot] = max(self.overlaps[slot], depth)
        return solved

    def positions(self, slots: Slots) -> np.ndarray:
        return self._engine.positions(slots)

    def observe(self, slots: Slots) -> Observation:
        return (slots, slots) if self._blind else self._engine.observe(slots)


def play(
    actor: BatchedPolicy | str, setup: Any, engine: EngineName, episodes: int, seed: int, horizon: int = 0
) -> Row:
    """`actor` is a policy, `expert`, `idle` or `random`."""
    starts = [Start(Purpose.EVALUATION, seed, index) for index in range(episodes)]
    own = setup.suite.protocols["own"]
    noise = np.random.default_rng(seed).uniform(-1, 1, (own.horizon, episodes, setup.suite.action_size))
    with open_engine(engine, 0, episodes) as opened:
        audited = Audited(opened, blind=isinstance(actor, str))
        experts: list[Any] = []

        def look(slots: np.ndarray, *_: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if actor != "expert":
                return slots, noise[audited.steps, slots] * (actor == "random")
            experts[:] = experts or [mirror.expert() for mirror in audited.mirrors]
            return slots, np.stack([experts[slot](audited.steps) for slot in slots])

        acting: Any = look, np.arange(episodes)
        if not isinstance(actor, str):
            instructions = actor.instructions[setup.task]
            turns = np.arange(episodes) % len(instructions)
            acting = actor.look, select_episodes(actor.init(instructions), turns)
        protocol: Any = {"horizon": horizon or own.horizon, "rule": own.rule, "films": 0, "advance": int}
        rollouts = list(roll_out(audited, setup, starts, *acting, **protocol))
    return {
        "success": [int(bool(each.success)) for each in rollouts],
        "first_success": [each.first_success for each in rollouts],
        "overlap_mm": np.rint(1000 * audited.overlaps).astype(int).tolist(),
    }
