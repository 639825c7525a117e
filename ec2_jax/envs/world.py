"""Physics and pictures as pure functions of a block of episodes, and the engine that runs them."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from ec2_jax.envs.engine import Engine, Observation, Slots, Workers
from ec2_jax.envs.setup import Scenery, Setup, Snapshot, Start, diverged
from ec2_jax.errors import UserError
from ec2_jax.runtime.blocks import in_blocks, select_episodes
from ec2_jax.runtime.compiling import tuned_jit


class WorldState(NamedTuple):
    physics: Snapshot
    proprio: Float[Any, "batch proprio"]
    solved: Bool[Any, "batch"]
    sound: Bool[Any, "batch"]  # False once the physics has diverged.
    overflowed: Bool[Any, "batch"]  # True once a contact has been dropped for want of room.


class World(abc.ABC):
    """Each method can be traced, and takes exactly `size` episodes."""

    size: int

    @abc.abstractmethod
    def begin(self, scenery: Scenery, physics: Snapshot) -> WorldState: ...

    @abc.abstractmethod
    def step(self, scenery: Scenery, state: WorldState, actions: Float[Array, "batch action"]) -> WorldState:
        """One control step."""

    @abc.abstractmethod
    def draw(self, scenery: Scenery, physics: Snapshot) -> UInt8[Array, "batch size size 3"]: ...

    def run(self, function: Callable[..., Any], *trees: Any) -> Any:
        """`in_blocks`, but one block after another: they share the renderer's buffers."""
        blocks = [
            in_blocks(function, self.size, *select_episodes(trees, slice(first, first + self.size)))
            for first in range(0, len(jax.tree.leaves(trees)[0]), self.size)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)

    def call(self, name: str, *trees: Any) -> Any:
        """One of the three methods, compiled, on any number of episodes."""
        compiled = tuned_jit(getattr(type(self), name), static_argnums=0)
        return self.run(functools.partial(compiled, self), *trees)


def check_state(setup: Setup, state: WorldState) -> None:
    if not state.sound.all():
        raise diverged(setup)
    if state.overflowed.any():
        raise UserError(f"{setup.task} made more contacts than there is room for. Use the mujoco engine.")


class WorldEngine(Engine):
    """The C engine's workers supply the starts. A scan can take over after `reset`."""

    def __init__(self, workers: Workers, make_world: Callable[[Setup, Callable[[], Any]], World]) -> None:
        """`make_world` gets a function that fetches the scene's model."""
        self._workers, self._make_world = workers, make_world

    def reset(self, setup: Setup, starts: Sequence[Start]) -> None:
        self._workers.scatter("reset", [(slot, setup, start) for slot, start in enumerate(starts)])
        self._setup = setup
        self.world = self._make_world(setup, lambda: self._workers.scatter("model", [(0,)])[0])
        self.scenery, physics = (self._gather(name, len(starts)) for name in ("scenery", "snapshot"))
        physics = jax.tree.map(np.float32, physics)
        self.state: WorldState = self.world.call("begin", self.scenery, physics)

    def step(
        self, slots: Slots, actions: Float[np.ndarray, "batch chunk action"]
    ) -> Bool[np.ndarray, "batch chunk"]:
        (scenery, state), solved = select_episodes((self.scenery, self.state), slots), []
        for action in actions.swapaxes(0, 1):
            state = self.world.call("step", scenery, state, action)
            check_state(self._setup, state)
            solved.append(state.solved)
        for leaf, new in zip(jax.tree.leaves(self.state), jax.tree.leaves(state), strict=True):
            leaf[slots] = new
        return np.stack(solved, axis=1)

    def observe(self, slots: Slots) -> Observation:
        images = self.world.call("draw", *select_episodes((self.scenery, self.state.physics), slots))
        return images, self.state.proprio[slots]

    def positions(self, slots: Slots) -> Float[np.ndarray, "batch joint"]:
        return self.state.physics.qpos[slots]

    def _gather(self, method: str, count: int) -> Any:
        replies = self._workers.scatter(method, [(slot,) for slot in range(count)])
        return jax.tree.map(lambda *leaves: np.stack(leaves), *replies)
