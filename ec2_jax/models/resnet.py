"""The frozen ResNet (He et al., 2016), with batch norm folded in. Its weights set its depth."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ec2_jax.models.kernels import winograd

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def for_cpu(weights: dict[str, Any]) -> dict[str, Any]:
    """Adds Winograd's kernels. Wider layers have so few pixels that reading these would cost more."""
    if "kernel" not in weights:
        return {name: for_cpu(part) for name, part in weights.items()}
    side, _, _, channels = weights["kernel"].shape
    if side != 3 or channels > 128:
        return weights
    return {**weights, "winograd": winograd.transform_kernel(weights["kernel"])}


def feature_maps(
    weights: dict[str, Any], images: UInt8[Array, "batch size size 3"]
) -> list[Float[Array, "batch _side _side _channel"]]:
    """Each stage's."""
    x = (images.astype(jnp.float32) / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_DEVIATION)
    x = jax.nn.relu(_convolve(x, weights["stem"], stride=2))
    x = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    )
    maps = []
    for stage in range(1, len(weights)):
        blocks = weights[f"stage{stage}"]
        for index in range(len(blocks)):
            x = _block(x, blocks[f"block{index}"], stride=2 if stage > 1 and index == 0 else 1)
        maps.append(x)
    return maps


def pool(maps: Float[Array, "batch side side channel"], grid: int) -> Float[Array, "batch feature"]:
    """Each channel's mean around each cell of a `grid` by `grid` lattice; 1 is the plain mean.

    The cells overlap, so features change smoothly as an object moves. From ten demonstrations
    that places it far better than a soft-argmax does.
    """
    cells = pooling_matrix(maps.shape[1], grid)
    return (cells @ maps.reshape(len(maps), -1, maps.shape[-1])).reshape(len(maps), -1)


def pooling_matrix(side: int, grid: int) -> Float[np.ndarray, "cell pixel"]:
    pixels, centres = ((np.arange(count) + 0.5) / count for count in (side, grid))
    tents = np.stack([np.interp(pixels, centres, cell) for cell in np.eye(grid)])
    tents /= np.maximum(tents.sum(1, keepdims=True), 1e-9)
    return np.kron(tents, tents).astype(np.float32)


def _block(x: Array, block: dict[str, Any], stride: int) -> Array:
    if "conv3" in block:
        y = jax.nn.relu(_convolve(x, block["conv1"]))
        y = _convolve(jax.nn.relu(_convolve(y, block["conv2"], stride)), block["conv3"])
    else:
        y = _convolve(jax.nn.relu(_convolve(x, block["conv1"], stride)), block["conv2"])
    return jax.nn.relu(y + (_convolve(x, block["shortcut"], stride) if "shortcut" in block else x))


def _convolve(x: Array, layer: dict[str, Array], stride: int = 1) -> Array:
    if stride == 1 and "winograd" in layer:
        return winograd.convolve(x, layer["winograd"]) + layer["bias"]
    kernel = layer["kernel"]
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return (
        jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)
        + layer["bias"]
    )
