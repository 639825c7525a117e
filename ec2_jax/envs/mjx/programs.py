"""A task's pure `reset` and `step`, vmapped over a block of episodes and split between the devices."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import mujoco
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float

from ec2_jax.envs.mjx.physics import Physics, State
from ec2_jax.envs.mjx.task import DeviceTask
from ec2_jax.envs.setup import Snapshot
from ec2_jax.envs.tasks import TASKS
from ec2_jax.storage.cache import keep_compiled_programs


def block_size() -> int:
    """Episodes in one dispatch. It is fixed, so that an episode has the same bits in any batch."""
    return jax.local_device_count() * (16 if jax.default_backend() == "cpu" else 256)


class Program(NamedTuple):
    reset: Callable[[Snapshot], State]
    # Compiled apart from `reset`: it takes half a minute, and the tasks of one scene can share it.
    advance: Callable[[Snapshot, Any], Snapshot]

    def step(self, state: State, actions: Float[Any, "batch action"]) -> State:
        return self.reset(self.advance(state.physics, actions))


_PROGRAMS: dict[tuple[str, str], Program] = {}
_ADVANCES: dict[str, Callable[[Snapshot, Any], Snapshot]] = {}


def program(name: str, protocol: str, fetch_model: Callable[[], mujoco.MjModel]) -> Program:
    if (name, protocol) not in _PROGRAMS:
        keep_compiled_programs()
        suite = TASKS[name].suite
        task: DeviceTask = pkgutil.resolve_name(suite.device_task)(name, protocol, fetch_model())
        physics = Physics(task)
        advance = _ADVANCES.setdefault(suite.name if task.one_scene else name, _batched(physics.advance))
        _PROGRAMS[name, protocol] = Program(_batched(physics.reset), advance)
    return _PROGRAMS[name, protocol]


def _batched(function: Callable[..., Any]) -> Callable[..., Any]:
    mesh, split = Mesh(jax.local_devices(), ("episode",)), PartitionSpec("episode")
    # shard_map, so that no device's solver waits for another's to converge.
    compiled = jax.jit(
        jax.shard_map(jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    )
    return lambda *arguments: compiled(*jax.device_put(arguments, NamedSharding(mesh, split)))
