"""The device mesh: which devices train, and how batches and state lie on them."""

import contextlib
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ec2_jax.errors import UserError
from ec2_jax.runtime import hosts
from ec2_jax.runtime.parallel import cores

# Parameters times batch size. Below this range the exchange of gradients costs more than it gains, and
# above it XLA's own threads fill the cores.
_WORTH_SPLITTING = (1e8, 1e9)
_ROWS_PER_CORE = 32
_cores_are_devices = False


def offer_cores_as_devices() -> None:
    """XLA spreads one small step badly over a CPU's cores, but each can take a part of the batch.

    It does nothing if the user has set a device count, or if JAX has already started.
    """
    global _cores_are_devices
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(cores(), 8))
            _cores_are_devices = True


def check_batch_size(batch_size: int) -> None:
    if not _is_optional() and batch_size % len(_devices()):
        raise UserError(f"batch_size is {batch_size}. Make it a multiple of the {len(_devices())} devices.")


class Placement(NamedTuple):
    """The loss is written for the global batch, and XLA adds the communication."""

    mesh: Mesh
    shard_parameters: bool

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def batches(self) -> NamedSharding:
        """For arrays of shape [step, batch, ...]."""
        return NamedSharding(self.mesh, PartitionSpec(None, "batch"))

    def of_state(self, state: Any) -> Any:
        def place(leaf: Any) -> NamedSharding:
            axes = [axis for axis, size in enumerate(leaf.shape) if size % self.mesh.size == 0]
            if not (self.shard_parameters and axes and leaf.ndim > 1):
                return self.replicated
            return NamedSharding(self.mesh, PartitionSpec(*[None] * axes[0], "batch"))

        return jax.tree.map(place, state)


def placement(batch_size: int, parameters: int, shard_parameters: bool) -> Placement:
    devices = _devices()
    if _is_optional():
        low, high = _WORTH_SPLITTING
        most = min(len(devices), batch_size // _ROWS_PER_CORE) * (low <= parameters * batch_size <= high)
        devices = devices[: max(math.gcd(batch_size, count) for count in range(1, max(most, 1) + 1))]
    return Placement(Mesh(np.array(devices), ("batch",)), shard_parameters)


def _devices() -> list[Any]:
    """By host, so that each host's share of a batch is one run of rows."""
    return (
        sorted(jax.devices(), key=lambda each: each.process_index)
        if hosts.count() > 1
        else jax.local_devices()
    )


def _is_optional() -> bool:
    return _cores_are_devices and jax.default_backend() == "cpu" and hosts.count() == 1
