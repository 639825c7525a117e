"""How programs are compiled: in full precision, and with a CPU's best options."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA would give sums to its matmul library too, which is slow at them when the batch is the last axis.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_LLVM_LEVEL = 1  # It vectorises already. Higher levels take longer to compile, and run no faster.


def in_float32[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Accelerators round a matmul's operands by default, so a policy would act differently on each."""

    @functools.wraps(function)
    def exact(*arguments: P.args, **named: P.kwargs) -> R:
        with jax.default_matmul_precision("float32"):
            return function(*arguments, **named)

    return exact


def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for programs that run the GPT. They are in float32 unless they ask for less.

    Call it at the time of use: asking for the backend starts JAX, after which hosts cannot join.
    """
    # The level would otherwise override this setting.
    return _jit(function, 0 if jax.config.read("jax_disable_most_optimizations") else _LLVM_LEVEL, **options)


def hasty_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`tuned_jit` for a program that runs once, so that compiling is nearly all of its cost."""
    return _jit(function, 0, **options)


@functools.cache
def _jit(function: Callable[..., Any], llvm_level: int, **options: Any) -> Any:
    on_cpu = _CPU_OPTIONS | {"xla_backend_optimization_level": llvm_level}
    compiler_options = on_cpu if jax.default_backend() == "cpu" else None
    return jax.jit(in_float32(function), compiler_options=compiler_options, **options)
