"""The device mesh. Batches are split over it; parameters are replicated."""

from typing import NamedTuple

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from ec2_jax.errors import UserError


class Shardings(NamedTuple):
    replicated: NamedSharding
    batches: NamedSharding  # For arrays of shape [step, batch, ...].


def shardings(batch_size: int) -> Shardings:
    devices = jax.device_count()
    if batch_size % devices:
        raise UserError(f"batch_size is {batch_size}. Make it a multiple of the {devices} devices.")
    # Automatic axes: the loss is written for the global batch, and XLA adds the communication.
    mesh = jax.make_mesh((devices,), ("batch",), axis_types=(AxisType.Auto,))
    return Shardings(NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec(None, "batch")))
