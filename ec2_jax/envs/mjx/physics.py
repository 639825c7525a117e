"""One episode's physics as pure functions of explicit state."""

from typing import NamedTuple

import jax
import mujoco
from jaxtyping import Array, Bool, Float
from mujoco import mjx

from ec2_jax.envs.mjx.contacts import Collider, Near
from ec2_jax.envs.mjx.kinematics import kinematics
from ec2_jax.envs.mjx.shapes import as_boxes_and_capsules
from ec2_jax.envs.mjx.solver import solve
from ec2_jax.envs.mjx.task import DeviceTask, is_sound
from ec2_jax.envs.setup import Snapshot
from ec2_jax.runtime.compiling import in_float32

_SUBSTEPS_PER_SEARCH = 5  # Between searches for the nearest pairs. Nothing moves far in that time.


class State(NamedTuple):
    physics: Snapshot
    proprio: Float[Array, "proprio"]
    solved: Bool[Array, ""]
    sound: Bool[Array, ""]  # False once the physics has diverged.


class Physics:
    def __init__(self, task: DeviceTask) -> None:
        self._task, model = task, task.model
        edited = as_boxes_and_capsules(model)
        self._collider = Collider(model, edited, task.budget)
        edited.geom_contype[:] = edited.geom_conaffinity[:] = 0  # The collider stands in for MJX's search.
        edited.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self._device_model = mjx.put_model(edited)

    @in_float32
    def reset(self, start: Snapshot) -> State:
        """Takes up an episode at `start`, which the C engine's sampler or `advance` gives."""
        _, data = self._posed(start)
        return State(start, self._task.proprio(data), self._task.solved(data, start.goal), is_sound(start))

    @in_float32
    def advance(self, physics: Snapshot, action: Float[Array, "action"]) -> Snapshot:
        """One control step. `reset` then reads the task's state off the result."""
        physics, ctrl = self._task.control(physics, action)

        def stretch(physics: Snapshot, _: None) -> tuple[Snapshot, None]:
            near = self._collider.nearest(self._posed(physics)[1])
            return jax.lax.scan(
                lambda now, _: (self._substep(now, ctrl, near), None), physics, length=_SUBSTEPS_PER_SEARCH
            )

        return jax.lax.scan(stretch, physics, length=self._task.substeps // _SUBSTEPS_PER_SEARCH)[0]

    def _posed(self, physics: Snapshot) -> tuple[mjx.Model, mjx.Data]:
        fields = physics._asdict()
        del fields["goal"], fields["mocap_limits"]
        model = self._device_model.replace(body_pos=fields.pop("body_pos"))
        return model, kinematics(self._task.model, model, mjx.make_data(model).replace(**fields))

    def _substep(self, physics: Snapshot, ctrl: Array, near: Near) -> Snapshot:
        """`mjx.step`, with our kinematics, collider and solver."""
        model, data = self._posed(physics)
        data = self._collider.collide(model, data.replace(ctrl=ctrl), near)
        for stage in (
            *(mjx.com_pos, mjx.crb, mjx.factor_m, mjx.make_constraint, mjx.transmission),
            *(mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration, solve, mjx.euler),
        ):
            data = stage(model, data)
        return physics._replace(qpos=data.qpos, qvel=data.qvel, qacc_warmstart=data.qacc_warmstart)
