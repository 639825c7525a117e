"""What every backbone supplies."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array, Float, UInt8

from ec2_jax.config import BackboneConfig
from ec2_jax.data.video import fit_frame

Weights = dict[str, Any]  # Nested dictionaries of arrays.
Grid = Float[Array, "batch _side _side _channel"]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Subclass this for a backbone of your own. Its fields are set by `backbone.options`."""

    config: BackboneConfig

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def load(self) -> Weights:
        """The pre-trained weights. Models and policies store a copy, so only pre-training calls this."""
        return {}

    def preprocess(self, frame: UInt8[np.ndarray, "height width 3"]) -> np.ndarray:
        """One frame of any size as an array of a fixed shape, on the host."""
        return self.resized(frame, self.config.image_size)

    def __call__(self, weights: Weights, images: Array) -> Grid:
        """A square grid of features for each preprocessed frame. It runs under `jax.jit`."""
        raise NotImplementedError

    def tracking_grids(self, weights: Weights, images: Array) -> list[Grid]:
        """What landmarks are followed in: the finest first, and each half the side of the last."""
        return [self(weights, images)]

    def for_device(self, weights: Weights) -> Weights:
        """The weights as `__call__` takes them, worked out once."""
        return weights

    def resized(
        self, frame: UInt8[np.ndarray, "height width 3"], size: int
    ) -> UInt8[np.ndarray, "size size 3"]:
        """Cropped as the config says, and scaled to a square."""
        if self.config.square:
            side = min(frame.shape[:2])
            top, left = ((length - side) // 2 for length in frame.shape[:2])
            frame = frame[top : top + side, left : left + side]
        return fit_frame(frame, size, self.config.crop)


def imagenet_normalised(images: UInt8[Array, "*pixels 3"]) -> Float[Array, "*pixels 3"]:
    return (images.astype(np.float32) / 255 - np.float32(IMAGENET_MEAN)) / np.float32(IMAGENET_DEVIATION)
