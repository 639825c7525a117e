"""Linear layers over activations whose first axis is the feature and whose last is the batch.

A CPU's matmul repacks its right operand on every call. With features first that operand is the
small batch and not the weights, which makes decoding up to twice as fast.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Inputs = Float[Array, "input time batch"]
Outputs = Float[Array, "output time batch"]


class Affine(NamedTuple):
    kernel: Float[Array, "input output"]
    bias: Float[Array, "output"]

    def __call__(self, x: Inputs) -> Outputs:
        return _apply(self, x)


class AffineWeights(nn.Module):
    """Stored as `nn.Dense` stores them."""

    inputs: int
    outputs: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    use_bias: bool = True

    @nn.compact
    def __call__(self) -> Affine:
        kernel = self.param("kernel", self.kernel_init, (self.inputs, self.outputs))
        if not self.use_bias:
            return Affine(kernel, jnp.zeros(self.outputs))
        return Affine(kernel, self.param("bias", nn.initializers.zeros, (self.outputs,)))


def operand(x: Array) -> Array:
    # XLA's CPU backend ignores this setting unless the operands are cast.
    return x.astype(jnp.bfloat16) if jax.config.values["jax_default_matmul_precision"] == "bfloat16" else x


def times(matrix: Float[Array, "output input"], x: Inputs) -> Outputs:
    return _contract(matrix, x, (1,), (0,))


def weight_gradients(x: Inputs, gradient: Outputs) -> Affine:
    return Affine(_contract(x, gradient, (1, 2), (1, 2)), gradient.sum((1, 2)))


def _contract(left: Array, right: Array, *axes: Any) -> Array:
    dimensions: Any = axes, ((), ())
    return jax.lax.dot_general(operand(left), operand(right), dimensions, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _apply(layer: Affine, x: Inputs) -> Outputs:
    return _contract(layer.kernel, x, (0,), (0,)) + layer.bias[:, None, None]


def _forward(layer: Affine, x: Inputs) -> tuple[Outputs, tuple[Array, Inputs]]:
    # Without the barrier XLA folds the transpose into the matmul, which is then slower.
    transposed = jax.lax.optimization_barrier(layer.kernel.T)
    return times(transposed, x) + layer.bias[:, None, None], (layer.kernel, x)


def _backward(saved: tuple[Array, Inputs], gradient: Outputs) -> tuple[Affine, Inputs]:
    kernel, x = saved
    return weight_gradients(x, gradient), times(kernel, gradient)


_apply.defvjp(_forward, _backward)


@jax.custom_vjp
def _rows_times(x: Float[Array, "*batch input"], kernel: Array) -> Float[Array, "*batch output"]:
    return _contract(x, kernel, (x.ndim - 1,), (0,))


def _rows_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    # JAX's own rule gives the transpose, and an optimiser that reads that is several times slower.
    columns = jax.lax.optimization_barrier(jnp.moveaxis(x, -1, 0))
    batch_axes = tuple(range(1, x.ndim)), tuple(range(x.ndim - 1))
    return _contract(gradient, kernel, (x.ndim - 1,), (1,)), _contract(columns, gradient, *batch_axes)


_rows_times.defvjp(lambda x, kernel: (_rows_times(x, kernel), (x, kernel)), _rows_backward)

# For activations with the batch first.
Dense = functools.partial(nn.Dense, dot_general=lambda x, kernel, *_, **__: _rows_times(x, kernel))
