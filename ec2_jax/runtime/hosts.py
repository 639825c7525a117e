"""Several hosts in one run, through JAX's distributed runtime. Until `join`, there is one."""

import json
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ec2_jax.errors import Preempted, UserError

# The leader may work alone for hours, and XLA would wait 30 minutes. Heartbeats show a host that has died.
_PATIENCE = f"--xla_cpu_collective_timeout_seconds={7 * 24 * 3600}"
# Not JAX's own count: a user's program may span hosts and still call us on one of them.
_index, _count = 0, 1


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Without a coordinator, JAX asks the TPU pod or Slurm. Call it before any device is used."""
    global _index, _count
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    os.environ["XLA_FLAGS"] = f"{_PATIENCE} {os.environ.get('XLA_FLAGS', '')}"
    # JAX would take the GPU numbered as the task is, which a task with a GPU to itself cannot see.
    has_own_gpu = len(os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()) == 1
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            local_device_ids=[0] if has_own_gpu else None,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # Otherwise it listens on every interface.
            shutdown_timeout_seconds=20,  # How long a host that has failed alone waits for the others.
        )
    except ValueError as error:
        raise UserError(
            f"Cannot join the other hosts ({error}) Outside a TPU pod or Slurm, give --coordinator "
            "HOST:PORT, --hosts N and --host I, from 0."
        ) from None
    _index, _count = jax.process_index(), jax.process_count()
    if jax.default_backend() == "gpu":
        # Only host 0 stores programs. If it alone skipped compiling, the rest would wait for its autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
    gather(None)  # The first exchange has a short time limit, so it comes before any long work.


def index() -> int:
    return _index


def count() -> int:
    return _count


def is_leader() -> bool:
    return _index == 0


def share(total: int) -> range:
    """This host's part of `range(total)`. The leader's comes first, and is never the smallest."""
    return range(-(-total * _index // _count), -(-total * (_index + 1) // _count))


def gather(value: Any) -> list[Any]:
    """Every host's JSON value, in the hosts' order. All must call it."""
    if _count == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # A power of two, because each length compiles.
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_leader[T](function: Callable[[], T]) -> T:
    """Calls it on the leader alone. The others wait, and get its JSON result or its error."""
    try:
        result = function() if is_leader() else None
    except (UserError, OSError, Preempted) as error:
        gather({"error": str(error), "preempted": isinstance(error, Preempted)})
        raise
    reply = gather({"result": result})[0]
    if "error" in reply:
        raise (Preempted if reply["preempted"] else UserError)(reply["error"])
    return reply["result"]


def from_leader(tree: Any) -> Any:
    """The leader's NumPy arrays. Each host gives its own, of the same shapes."""
    return multihost_utils.broadcast_one_to_all(tree) if _count > 1 else tree


def whole(tree: Any) -> Any:
    """Arrays that may be split over the hosts, as NumPy on each of them."""
    if _count > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return jax.tree.map(np.array, tree)
