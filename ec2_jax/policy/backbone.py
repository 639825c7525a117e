"""The frozen backbone: frames in, features out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ec2_jax import files
from ec2_jax.blocks import in_blocks
from ec2_jax.compiling import in_float32
from ec2_jax.config import BackboneConfig, to_dict
from ec2_jax.data.video import fit_frame
from ec2_jax.data.weights import resnet_weights
from ec2_jax.models import resnet


def block_size() -> int:
    """A CPU is fastest while a block's activations fit its cache."""
    return 4 if jax.default_backend() == "cpu" else 64


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    config: BackboneConfig
    weights: dict[str, Any] = dataclasses.field(repr=False)
    _compiled_blocks: set[int] = dataclasses.field(default_factory=set, init=False, repr=False)

    @classmethod
    def pretrained(cls, config: BackboneConfig) -> "Backbone":
        return cls(config, resnet_weights(config.weights, config.stages))

    def __call__(
        self, frames: Sequence[np.ndarray] | np.ndarray, block: int = 0
    ) -> Float[np.ndarray, "batch feature"]:
        """Takes uint8 frames of any size."""
        images = np.stack([self._fitted(frame, self.config.image_size) for frame in frames])
        encode = functools.partial(_encode, self.config.grid, self._device_weights)
        block = block or block_size()
        features = in_blocks(encode, block, images, compiled=block in self._compiled_blocks)
        self._compiled_blocks.add(block)
        return features

    def early_maps(self, frame: np.ndarray, most_pixels: int) -> list[Array]:
        """The first two stages' maps of one frame, scaled to at most `most_pixels` a side."""
        image = self._fitted(frame, min(self.config.image_size, most_pixels))
        return _early_maps(self._device_weights, image)

    def _fitted(self, frame: np.ndarray, size: int) -> np.ndarray:
        if self.config.square:
            side = min(frame.shape[:2])
            top, left = ((length - side) // 2 for length in frame.shape[:2])
            frame = frame[top : top + side, left : left + side]
        return fit_frame(frame, size, self.config.crop)

    @functools.cached_property
    def _device_weights(self) -> dict[str, Any]:
        return jax.device_put(
            resnet.for_cpu(self.weights) if jax.default_backend() == "cpu" else self.weights
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the weights themselves: a file can change under its name."""
        weights = files.digest_arrays(jax.tree.leaves(self.weights))
        return files.digest_value([{**to_dict(self.config), "weights": weights}, jax.default_backend()])


@functools.partial(jax.jit, static_argnums=0)
@in_float32
def _encode(grid: int, weights: dict[str, Any], images: Array) -> Array:
    return resnet.pool(resnet.feature_maps(weights, images)[-1], grid)


@jax.jit
@in_float32
def _early_maps(weights: dict[str, Any], image: Array) -> list[Array]:
    return [maps[0] for maps in resnet.feature_maps(weights, image[None])[:2]]
