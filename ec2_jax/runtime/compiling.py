"""How programs are compiled: in full precision, and with a CPU's best options."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA would give sums to its matmul library too, which is slow at them when the batch is the last axis.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def in_float32[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Accelerators round a matmul's operands by default, so a policy would act differently on each."""

    @functools.wraps(function)
    def exact(*arguments: P.args, **named: P.kwargs) -> R:
        with jax.default_matmul_precision("float32"):
            return function(*arguments, **named)

    return exact


@functools.cache
def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for programs that run the GPT. They are in float32 unless they ask for less.

    Call it at the time of use: asking for the backend starts JAX, after which hosts cannot join.
    """
    compiler_options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(in_float32(function), compiler_options=compiler_options, **options)
