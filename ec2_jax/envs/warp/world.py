"""A task's scene on MJX's Warp back end, with the C engine's own shapes and solver settings."""

import pkgutil
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import warp
from jaxtyping import Array, Float, UInt8
from mujoco import mjx
from mujoco.mjx.third_party.mujoco_warp import OverflowType

from ec2_jax.envs.mjx.task import DeviceTask, is_sound
from ec2_jax.envs.setup import Scenery, Setup, Snapshot
from ec2_jax.envs.warp.ray_tracer import RayTracer
from ec2_jax.envs.world import World, WorldState
from ec2_jax.errors import UserError
from ec2_jax.storage.cache import keep_compiled_programs

_CPU_BLOCK = 32  # Fixed, so that an episode has the same bits in any batch.
# Room for each episode. Contacts share one pool with the pairs of shapes that may be touching.
_CONTACTS = 128
_CONSTRAINT_ROWS = 320
_DROPPED = int(
    OverflowType.NEFC
    | OverflowType.NJMAX_NNZ
    | OverflowType.BROADPHASE
    | OverflowType.NARROWPHASE
    | OverflowType.CCD
)


class WarpWorld(World):
    def __init__(self, task: DeviceTask, image_size: int, size: int) -> None:
        self._task, self.size = task, size
        device = jax.local_devices()[0]
        self._ray_tracer = RayTracer(task.model, image_size, size, _warp_device(device))
        # It would print whenever the solver uses all its iterations, as the C engine does in silence.
        self._model = mjx.put_model(task.model, device, "warp").tree_replace({"opt._impl.warn_overflow": 0})
        self._data = mjx.make_data(
            task.model, device, "warp", naconmax=size * _CONTACTS, njmax=_CONSTRAINT_ROWS
        )

    def begin(self, scenery: Scenery, physics: Snapshot) -> WorldState:
        return jax.vmap(self._read)(scenery, physics, jnp.zeros(self.size, bool))

    def step(self, scenery: Scenery, state: WorldState, actions: Float[Array, "batch action"]) -> WorldState:
        return jax.vmap(self._step)(scenery, state, actions)

    def draw(self, scenery: Scenery, physics: Snapshot) -> UInt8[Array, "batch size size 3"]:
        def draw_one(scenery: Scenery, physics: Snapshot) -> Array:
            model, data = self._loaded(scenery, physics)
            return self._ray_tracer.draw(model, mjx.kinematics(model, data), scenery)

        return jax.vmap(draw_one)(scenery, physics)

    def _step(self, scenery: Scenery, state: WorldState, action: Float[Array, "action"]) -> WorldState:
        physics, ctrl = self._task.control(state.physics, action)

        def substep(now: Snapshot, _: None) -> tuple[Snapshot, Array]:
            model, data = self._loaded(scenery, now)
            data = mjx.step(model, data.replace(ctrl=ctrl))
            after = now._replace(qpos=data.qpos, qvel=data.qvel, qacc_warmstart=data.qacc_warmstart)
            return after, data._impl.overflow & _DROPPED

        physics, dropped = jax.lax.scan(substep, physics, length=self._task.substeps)
        return self._read(scenery, physics, state.overflowed | dropped.any())

    def _read(self, scenery: Scenery, physics: Snapshot, overflowed: Array) -> WorldState:
        data, task = mjx.kinematics(*self._loaded(scenery, physics)), self._task
        return WorldState(
            physics, task.proprio(data), task.solved(data, physics.goal), is_sound(physics), overflowed
        )

    def _loaded(self, scenery: Scenery, physics: Snapshot) -> tuple[mjx.Model, mjx.Data]:
        fields = physics._asdict()
        del fields["goal"], fields["mocap_limits"]
        model = self._model.replace(body_pos=fields.pop("body_pos"))
        # Warp never places a shape that no joint moves, and a start may have moved the furniture.
        return model, self._data.replace(**fields, geom_xpos=scenery.geom_xpos)


_WORLDS: dict[tuple[str, str, int, int], WarpWorld] = {}  # A compiled program belongs to its world.


def warp_world(episodes: int, setup: Setup, fetch_model: Callable[[], mujoco.MjModel]) -> WarpWorld:
    size = _CPU_BLOCK if jax.default_backend() == "cpu" else episodes
    if (key := (setup.task, setup.protocol, setup.image_size, size)) not in _WORLDS:
        keep_compiled_programs()
        task = pkgutil.resolve_name(setup.suite.device_task)(setup.task, setup.protocol, fetch_model())
        _WORLDS[key] = WarpWorld(task, setup.image_size, size)
    return _WORLDS[key]


def _warp_device(device: jax.Device) -> str:
    if device.platform == "cpu":
        return "cpu"
    if device.platform == "gpu" and warp.is_cuda_available():
        return f"cuda:{device.local_hardware_id}"
    raise UserError(
        f"The warp engine runs on NVIDIA GPUs and on CPUs, and cannot use this {device.device_kind}. "
        "Use the mjx engine."
    )
