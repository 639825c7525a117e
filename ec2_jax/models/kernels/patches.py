"""A convolution as one matmul over patches. On a CPU, XLA's own widens bfloat16 operands to float32."""

import itertools

import jax.numpy as jnp
from jaxtyping import Array, Float

from ec2_jax.models.kernels.matmuls import operand, rows_times


def convolve(
    x: Float[Array, "batch height width input"], kernel: Float[Array, "side side input output"], stride: int
) -> Float[Array, "batch rows columns output"]:
    """With an odd side, and zero padding of half of it."""
    (_, height, width, _), side = x.shape, len(kernel)
    x = jnp.pad(operand(x), ((0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)))
    shifted = [
        x[:, top : top + height : stride, left : left + width : stride]
        for top, left in itertools.product(range(side), repeat=2)
    ]
    return rows_times(jnp.concatenate(shifted, axis=-1), kernel.reshape(-1, kernel.shape[-1]))
