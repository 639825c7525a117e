"""Lets one function run in NumPy on the host, and inside a compiled program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def numpy_for(array: Any) -> Any:
    return jnp if isinstance(array, jax.core.Tracer) else np
