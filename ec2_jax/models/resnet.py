"""The frozen ResNet (He et al., 2016), with batch norm folded in. Its weights set its depth."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def feature_maps(
    weights: dict[str, Any], images: UInt8[Array, "batch size size 3"]
) -> Float[Array, "batch side side channel"]:
    x = (images.astype(jnp.float32) / 255 - jnp.array(_IMAGENET_MEAN)) / jnp.array(_IMAGENET_DEVIATION)
    x = jax.nn.relu(_convolve(x, weights["stem"], stride=2))
    x = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    )
    for stage in range(1, len(weights)):
        blocks = weights[f"stage{stage}"]
        for index in range(len(blocks)):
            x = _block(x, blocks[f"block{index}"], stride=2 if stage > 1 and index == 0 else 1)
    return x


def summarise(
    maps: Float[Array, "batch side side channel"], keypoints: bool
) -> Float[Array, "batch feature"]:
    """Each channel's mean and, with `keypoints`, its soft-argmax column and row in [-1, 1]."""
    pooled = maps.mean((1, 2))
    if not keypoints:
        return pooled
    attention = jax.nn.softmax(maps, axis=(1, 2))
    grid = jnp.linspace(-1, 1, maps.shape[1])[:, None]
    columns, rows = ((attention.sum(axis) * grid).sum(1) for axis in (1, 2))
    return jnp.concatenate([pooled, columns, rows], axis=-1)


def _block(x: Array, block: dict[str, Any], stride: int) -> Array:
    if "conv3" in block:
        y = jax.nn.relu(_convolve(x, block["conv1"]))
        y = _convolve(jax.nn.relu(_convolve(y, block["conv2"], stride)), block["conv3"])
    else:
        y = _convolve(jax.nn.relu(_convolve(x, block["conv1"], stride)), block["conv2"])
    return jax.nn.relu(y + (_convolve(x, block["shortcut"], stride) if "shortcut" in block else x))


def _convolve(x: Array, layer: dict[str, Array], stride: int = 1) -> Array:
    kernel = layer["kernel"]
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return (
        jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)
        + layer["bias"]
    )
