"""MetaWorld on MJX: upstream's control and proprioception, restated."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from mujoco import mjx

from ec2_jax.envs.metaworld.success import View
from ec2_jax.envs.metaworld.tasks import TASKS
from ec2_jax.envs.mjx.contacts import Budget
from ec2_jax.envs.mjx.task import DeviceTask
from ec2_jax.envs.setup import Snapshot

_METRES_PER_ACTION = 0.01
_HAND_LIMITS = np.array([[-0.525, 0.348, -0.0525], [0.525, 1.025, 0.7]])  # Of what upstream reports.
_GRIPPER_WIDTH = 0.1


class MetaWorldOnDevice(DeviceTask):
    substeps = 5
    one_scene = False
    budget = Budget(capsule_capsule=4, capsule_box=16, box_box=16, capsule_hull=0, contacts=28)

    def control(self, physics: Snapshot, action: Float[Array, "4"]) -> tuple[Snapshot, Array]:
        target = physics.mocap_pos + _METRES_PER_ACTION * action[:3].clip(-1, 1)
        return physics._replace(mocap_pos=target.clip(*physics.mocap_limits)), jnp.array([1, -1]) * action[3]

    def proprio(self, data: mjx.Data) -> Float[Array, "4"]:
        view = View(self.model, data, None)
        opening = jnp.linalg.norm(view.body("rightclaw") - view.body("leftclaw")) / _GRIPPER_WIDTH
        return jnp.append(view.body("hand").clip(*_HAND_LIMITS), opening.clip(0, 1))

    def solved(self, data: mjx.Data, goal: Float[Array, "3"]) -> Bool[Array, ""]:
        task = TASKS[self.task]
        test = task.protocol_tests.get(self.protocol, task.solved)
        assert test is not None
        return test(View(self.model, data, goal))
