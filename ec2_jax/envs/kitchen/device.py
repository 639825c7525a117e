"""The Kitchen on MJX. Its control and success are the C engine's own functions."""

from jaxtyping import Array, Bool, Float
from mujoco import mjx

from ec2_jax.envs.kitchen.tasks import ARM, SUBSTEPS, TASKS, servo_targets
from ec2_jax.envs.mjx.contacts import Budget
from ec2_jax.envs.mjx.task import DeviceTask
from ec2_jax.envs.setup import Snapshot


class KitchenOnDevice(DeviceTask):
    substeps = SUBSTEPS
    one_scene = True
    budget = Budget(capsule_capsule=16, capsule_box=16, box_box=4, capsule_hull=6, contacts=12)

    def control(self, physics: Snapshot, action: Float[Array, "9"]) -> tuple[Snapshot, Array]:
        return physics, servo_targets(physics.qpos, action)

    def proprio(self, data: mjx.Data) -> Float[Array, "9"]:
        return data.qpos[:ARM]

    def solved(self, data: mjx.Data, goal: Float[Array, "3"]) -> Bool[Array, ""]:
        return TASKS[self.task].solved(self.model, data.qpos, self.protocol)
