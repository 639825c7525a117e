"""The frozen ResNet (He et al., 2016), with batch norm folded in. Its weights set its depth."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt8

from ec2_jax.backbones.base import Backbone, Grid, Weights, imagenet_normalised
from ec2_jax.backbones.resnet_weights import resnet_weights
from ec2_jax.models.kernels import patches, winograd
from ec2_jax.models.kernels.matmuls import in_bfloat16


class ResNet(Backbone):
    def load(self) -> Weights:
        return resnet_weights(self.config.weights, self.config.stages)

    def __call__(self, weights: Weights, images: UInt8[Array, "batch size size 3"]) -> Grid:
        return feature_maps(weights, images)[-1]

    def tracking_grids(self, weights: Weights, images: UInt8[Array, "batch size size 3"]) -> list[Grid]:
        return feature_maps(weights, images)[:2]

    def for_device(self, weights: Weights) -> Weights:
        return for_cpu(weights) if jax.default_backend() == "cpu" else weights


def for_cpu(weights: dict[str, Any]) -> dict[str, Any]:
    """Adds Winograd's kernels. Wider layers have so few pixels that reading these would cost more."""
    if "kernel" not in weights:
        return {name: for_cpu(part) for name, part in weights.items()}
    side, _, _, channels = weights["kernel"].shape
    if side != 3 or channels > 128:
        return weights
    return {**weights, "winograd": winograd.transform_kernel(weights["kernel"])}


def feature_maps(weights: dict[str, Any], images: UInt8[Array, "batch size size 3"]) -> list[Grid]:
    """Each stage's."""
    with jax.default_matmul_precision("float32"):  # Rounding here would double the features' error.
        x = jax.nn.relu(_convolve(imagenet_normalised(images), weights["stem"], stride=2))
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


def _block(x: Array, block: dict[str, Any], stride: int) -> Array:
    if "conv3" in block:
        y = jax.nn.relu(_convolve(x, block["conv1"]))
        y = _convolve(jax.nn.relu(_convolve(y, block["conv2"], stride)), block["conv3"])
    else:
        y = _convolve(jax.nn.relu(_convolve(x, block["conv1"], stride)), block["conv2"])
    return jax.nn.relu(y + (_convolve(x, block["shortcut"], stride) if "shortcut" in block else x))


def _convolve(x: Array, layer: dict[str, Array], stride: int = 1) -> Array:
    if in_bfloat16() and jax.default_backend() == "cpu":  # Winograd's transforms would magnify the rounding.
        return patches.convolve(x, layer["kernel"], stride) + layer["bias"]
    if stride == 1 and "winograd" in layer:
        return winograd.convolve(x, layer["winograd"]) + layer["bias"]
    kernel = layer["kernel"]
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return (
        jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)
        + layer["bias"]
    )
