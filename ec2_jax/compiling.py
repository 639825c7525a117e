"""`jax.jit` for programs that run the GPT."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA would give sums to its matmul library too, which is slow at them when the batch is the last axis.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


@functools.cache
def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Call it at the time of use: asking for the backend starts JAX, after which hosts cannot join."""
    return jax.jit(
        function, compiler_options=_CPU_OPTIONS if jax.default_backend() == "cpu" else None, **options
    )
