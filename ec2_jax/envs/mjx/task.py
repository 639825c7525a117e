"""What a suite supplies to run on the device, on either of MJX's back ends."""

import abc

import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Bool, Float
from mujoco import mjx

from ec2_jax.envs.mjx.contacts import Budget
from ec2_jax.envs.setup import Snapshot

_DIVERGED = 1e10  # Where the C engine gives up too.


class DeviceTask(abc.ABC):
    """A suite supplies its control, proprioception and success; the stepping is shared."""

    substeps: int
    budget: Budget
    one_scene: bool  # Whether all the suite's tasks can share one compiled `advance`.

    def __init__(self, task: str, protocol: str, model: mujoco.MjModel) -> None:
        self.task, self.protocol, self.model = task, protocol, model

    @abc.abstractmethod
    def control(self, physics: Snapshot, action: Float[Array, "action"]) -> tuple[Snapshot, Array]:
        """The state with its mocap bodies moved, and the actuators' controls."""

    @abc.abstractmethod
    def proprio(self, data: mjx.Data) -> Float[Array, "proprio"]: ...

    @abc.abstractmethod
    def solved(self, data: mjx.Data, goal: Float[Array, "3"]) -> Bool[Array, ""]: ...


def is_sound(physics: Snapshot) -> Bool[Array, ""]:
    return (jnp.abs(jnp.concatenate([physics.qpos, physics.qvel])) < _DIVERGED).all()
