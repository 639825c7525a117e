"""Where matmuls take bfloat16 operands."""

import os
from collections.abc import Collection
from pathlib import Path

import jax

from ec2_jax.errors import check_choice

_BACKBONE_VARIABLE = "EC2_JAX_BACKBONE_PRECISION"


def resolved(precision: str, instructions: Collection[str] = ("avx512_bf16", "amx_bf16")) -> str:
    """`auto` is bfloat16 on accelerators, and on CPUs that have any of the `instructions`."""
    if precision != "auto":
        return precision
    return "bfloat16" if jax.default_backend() != "cpu" or _cpu_flags() & set(instructions) else "float32"


def backbone_precision(*, acting: bool) -> str:
    """Unless the user asks for less, a policy acts in float32, and so alike on every machine."""
    wanted = os.environ.get(_BACKBONE_VARIABLE) or "auto"
    check_choice(_BACKBONE_VARIABLE, wanted, ("auto", "float32", "bfloat16"))
    # AVX-512's bfloat16 would only halve a matmul's time. Winograd's convolution, in float32, saves more.
    return "float32" if acting and wanted == "auto" else resolved(wanted, ("amx_bf16",))


def _cpu_flags() -> set[str]:
    description = Path("/proc/cpuinfo")
    return set(description.read_text().split()) if description.exists() else set()
