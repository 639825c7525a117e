"""EC² (Emergent Communication for Embodied Control) in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from ec2_jax.envs.gym.registry import register_tasks
from ec2_jax.errors import UnknownInstructionError, UserError
from ec2_jax.extras import needing_full_install

if TYPE_CHECKING:
    from ec2_jax.data.opening import open_dataset
    from ec2_jax.evaluation.api import evaluate
    from ec2_jax.lcil.driver import load_driver
    from ec2_jax.policy.model import load_model
    from ec2_jax.policy.streaming import load_policy

__version__ = "0.9.1"
__all__ = [
    "UnknownInstructionError",
    "UserError",
    "evaluate",
    "load_driver",
    "load_model",
    "load_policy",
    "open_dataset",
]

# Imported on first use: `--help` and the simulation workers must not pay for JAX.
_HOMES = {
    "evaluate": "evaluation.api",
    "load_driver": "lcil.driver",
    "load_model": "policy.model",
    "load_policy": "policy.streaming",
    "open_dataset": "data.opening",
}

register_tasks()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ec2_jax' has no attribute {name!r}")
    with needing_full_install(f"ec2_jax.{name}"):
        return getattr(importlib.import_module(f"ec2_jax.{_HOMES[name]}"), name)
