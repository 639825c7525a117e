"""One episode on the C engine, whatever its suite."""

import abc
import pkgutil
from collections.abc import Callable

import mujoco
import numpy as np
from jaxtyping import Float, UInt8

from ec2_jax.envs.rendering import Renderer
from ec2_jax.envs.setup import Scenery, Setup, Snapshot, Start, diverged
from ec2_jax.envs.staging import Staging, stage

# MuJoCo answers these by resetting the state and carrying on, which would look like a real episode.
_DIVERGED = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")
]

_ROBOT_JOINTS = 9  # They come first in both suites.

Expert = Callable[[int], Float[np.ndarray, "action"]]  # From the step count and the present state.


class Simulation(abc.ABC):
    """Episodes of one scene share its model, so each puts its own layout there before using it."""

    setup: Setup
    model: mujoco.MjModel
    data: mujoco.MjData
    rng: np.random.Generator
    staging: Staging
    table_shift: Float[np.ndarray, "3"] = np.zeros(3)

    @property
    @abc.abstractmethod
    def proprio(self) -> Float[np.ndarray, "proprio"]: ...

    @property
    @abc.abstractmethod
    def object_position(self) -> Float[np.ndarray, "3"]: ...

    @property
    @abc.abstractmethod
    def renderer(self) -> Renderer: ...

    @abc.abstractmethod
    def expert(self) -> Expert:
        """Ask at the episode's start."""

    @abc.abstractmethod
    def _arrange(self) -> None: ...

    @abc.abstractmethod
    def _advance(self, action: Float[np.ndarray, "action"]) -> bool: ...

    @abc.abstractmethod
    def _draw(self, qpos: Float[np.ndarray, "joint"]) -> UInt8[np.ndarray, "size size 3"]: ...

    def step(self, action: Float[np.ndarray, "action"]) -> bool:
        """Returns whether the task is solved after this step."""
        self._arrange()
        solved = self._advance(action)
        if self.data.warning.number[_DIVERGED].any() or not np.isfinite(self.data.qpos).all():
            raise diverged(self.setup)
        return solved

    def render(self, qpos: np.ndarray | None = None) -> UInt8[np.ndarray, "size size 3"]:
        """The present frame, or that of joint positions from earlier or from the other engine."""
        self._arrange()
        return self._draw(self.data.qpos if qpos is None else qpos)

    def adopt(self, qpos: Float[np.ndarray, "joint"]) -> None:
        """Takes over the other engine's joint positions, so that the expert can act there."""
        self._arrange()
        self.data.qpos[:] = qpos
        mujoco.mj_forward(self.model, self.data)

    def take_robot_from(self, other: "Simulation") -> None:
        """Goes on with another episode's robot, camera and light, among this one's objects."""
        for name in ("qpos", "qvel", "qacc_warmstart"):
            getattr(self.data, name)[:_ROBOT_JOINTS] = getattr(other.data, name)[:_ROBOT_JOINTS]
        for name in ("ctrl", "mocap_pos", "mocap_quat"):
            getattr(self.data, name)[:] = getattr(other.data, name)
        self.staging = other.staging
        self.adopt(self.data.qpos)

    def blank_model(self) -> mujoco.MjModel:
        """Without an episode's layout outside its snapshot, which would make each compile anew."""
        return self.model

    def scenery(self) -> Scenery:
        self._arrange()
        return self.renderer.scenery(self.staging)

    def snapshot(self) -> Snapshot:
        self._arrange()
        data = self.data
        state = data.qpos, data.qvel, data.qacc_warmstart, data.mocap_pos, data.mocap_quat
        return Snapshot(*map(np.array, (*state, self.model.body_pos)))


def begin(setup: Setup, start: Start) -> Simulation:
    simulation = pkgutil.resolve_name(setup.suite.simulation)(setup, start)
    simulation.staging = stage(setup, start, simulation.object_position, simulation.table_shift)
    return simulation
