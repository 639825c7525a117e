"""One Kitchen episode on the C engine."""

import functools
import importlib.metadata

import mujoco
import numpy as np
from jaxtyping import Float, UInt8

from ec2_jax.envs.kitchen.inverse_kinematics import Knots, solve_route
from ec2_jax.envs.kitchen.planner import Plan, plan
from ec2_jax.envs.kitchen.tasks import ARM, HOME, KITCHEN, SUBSTEPS, TASKS, KitchenTask, servo_targets
from ec2_jax.envs.rendering import Renderer
from ec2_jax.envs.setup import Setup, Start
from ec2_jax.envs.simulation import Expert, Simulation

# Found by path: importing the package registers every one of its environments.
_SCENE = "gymnasium_robotics/envs/assets/kitchen_franka/kitchen_assets/kitchen_env_model.xml"
DESK_SHIFT = 0.1  # Metres, each way on each axis.
ARM_JITTER = 0.025  # Of each joint's range, each way.
_RESTING_CONTACTS = 4  # The kettle's corners.
_KETTLE_DROP = 0.0067  # Upstream's scene holds it this far above the stove.


@functools.cache
def _scene() -> tuple[mujoco.MjModel, Float[np.ndarray, "3"]]:
    """The model, and where its desk stands."""
    path = importlib.metadata.distribution(KITCHEN.package).locate_file(_SCENE)
    model = mujoco.MjModel.from_xml_path(str(path))
    return model, model.body("desk").pos.copy()


@functools.cache
def _usual_route(task: KitchenTask) -> Knots:
    """With the desk and the arm unmoved."""
    model, desk = _scene()
    model.body("desk").pos = desk
    data = mujoco.MjData(model)
    data.qpos[:ARM] = HOME
    return solve_route(model, data, task)


@functools.lru_cache(maxsize=2)
def _renderer(image_size: int) -> Renderer:
    return Renderer(_scene()[0], image_size)


class KitchenSimulation(Simulation):
    def __init__(self, setup: Setup, start: Start) -> None:
        self.setup, self.rng, self.task = setup, start.rng(), TASKS[setup.task]
        self._start = start
        self.model, desk = model, _ = _scene()
        self.data = data = mujoco.MjData(model)
        low, high = model.jnt_range[:ARM].T
        while True:
            self.table_shift = shift = self.rng.uniform(-DESK_SHIFT, DESK_SHIFT, 3)
            self._desk = desk + shift
            self._arrange()
            data.qpos[:] = model.qpos0
            data.qpos[:ARM] = np.clip(
                HOME + ARM_JITTER * (high - low) * self.rng.uniform(-1, 1, ARM), low, high
            )
            # The kettle is no child of the desk. Left behind, it would start inside the stove or above it.
            data.joint("kettle").qpos[:3] += shift - (0, 0, _KETTLE_DROP)
            mujoco.mj_forward(model, data)
            if data.ncon <= _RESTING_CONTACTS:
                break

    @property
    def proprio(self) -> Float[np.ndarray, "9"]:
        return self.data.qpos[:ARM].astype(np.float32)

    @property
    def object_position(self) -> Float[np.ndarray, "3"]:
        return self.data.xipos[self.model.joint(self.task.joint).bodyid[0]].copy()

    @property
    def renderer(self) -> Renderer:
        return _renderer(self.setup.image_size)

    def expert(self) -> Expert:
        chosen = _planned(self.setup.task, self._start)
        return lambda step: chosen.action(step, self.data.qpos)

    def plan(self) -> Plan:
        usual = _usual_route(self.task)
        self._arrange()
        return plan(self.model, self.data, self.task, usual, self._desk - _scene()[1], self.rng)

    def _arrange(self) -> None:
        self.model.body("desk").pos = self._desk

    def _advance(self, action: Float[np.ndarray, "9"]) -> bool:
        self.data.ctrl[:] = servo_targets(self.data.qpos, action)
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        return bool(self.task.solved(self.model, self.data.qpos, self.setup.protocol))

    def _draw(self, qpos: Float[np.ndarray, "joint"]) -> UInt8[np.ndarray, "size size 3"]:
        return self.renderer.render(qpos, self.staging, None)


@functools.lru_cache(maxsize=256)
def _planned(task: str, start: Start) -> Plan:
    """Every camera films the same starts. It plans in an episode of its own, whose draws touch no other's."""
    return KitchenSimulation(Setup(task, "left", 32), start).plan()
