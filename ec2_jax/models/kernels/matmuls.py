"""Matmuls, and their gradients, in the forms that XLA runs fastest on a CPU."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# A CPU's matmul repacks its right operand on every call. In a scan, with features first, that operand is
# the small batch and not the weights, which is up to twice as fast.
Inputs = Float[Array, "input time batch"]
Outputs = Float[Array, "output time batch"]


class Affine(NamedTuple):
    kernel: Float[Array, "input output"]
    bias: Float[Array, "output"]


def in_bfloat16() -> bool:
    return jax.config.values["jax_default_matmul_precision"] == "bfloat16"


def operand(x: Array) -> Array:
    # XLA's CPU backend ignores the setting unless the operands are cast.
    return x.astype(jnp.bfloat16) if in_bfloat16() else x


def times(matrix: Float[Array, "output input"], x: Inputs) -> Outputs:
    return _contract(matrix, x, (1,), (0,))


def weight_gradients(x: Inputs, gradient: Outputs) -> Affine:
    return Affine(_contract(x, gradient, (1, 2), (1, 2)), gradient.sum((1, 2)))


def _contract(left: Array, right: Array, *axes: Any) -> Array:
    dimensions: Any = axes, ((), ())
    return jax.lax.dot_general(operand(left), operand(right), dimensions, preferred_element_type=jnp.float32)


@jax.custom_vjp
def rows_times(x: Float[Array, "*batch input"], kernel: Array) -> Float[Array, "*batch output"]:
    return _contract(x, kernel, (x.ndim - 1,), (0,))


def _rows_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    # JAX's own rule gives the transpose, and an optimiser that reads that is several times slower.
    columns = jax.lax.optimization_barrier(jnp.moveaxis(x, -1, 0))
    batch_axes = tuple(range(1, x.ndim)), tuple(range(x.ndim - 1))
    return _contract(gradient, kernel, (x.ndim - 1,), (1,)), _contract(columns, gradient, *batch_axes)


rows_times.defvjp(lambda x, kernel: (_contract(x, kernel, (x.ndim - 1,), (0,)), (x, kernel)), _rows_backward)

# `nn.Dense`, with the same weights and results.
Dense = functools.partial(nn.Dense, dot_general=lambda x, kernel, *_, **__: rows_times(x, kernel))
