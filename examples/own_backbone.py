"""A backbone from outside the package: the colours and edges of each patch, through a fixed random layer.

    ec2-jax pretrain --config pretrain:smoke --workdir runs/own-backbone \
        --config.backbone.weights=examples.own_backbone:RandomPatches --config.backbone.options=patch=4

A model stores the weights and the class's import path. To load it, trust the path:

    ec2_jax.load_model("runs/own-backbone/model", trust="examples.own_backbone:RandomPatches")
"""

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from ec2_jax.backbones.base import Backbone, Grid, Weights


class RandomPatches(Backbone):
    patch: int = 8  # A field is a setting of the backbone's own, which `backbone.options` sets.
    channels: int = 32

    def load(self) -> Weights:
        """Your own would read its pre-trained weights here."""
        shape = self.patch, self.patch, 3, self.channels
        return {"kernel": np.random.default_rng(0).standard_normal(shape, np.float32) / self.patch}

    def preprocess(self, frame: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "size size 3"]:
        return self.resized(frame, self.config.image_size).astype(np.float32) / 255 - 0.5

    def __call__(self, weights: Weights, images: Float[Array, "batch size size 3"]) -> Grid:
        layout = "NHWC", "HWIO", "NHWC"
        strides = self.patch, self.patch
        return jax.nn.relu(
            jax.lax.conv_general_dilated(
                images, weights["kernel"], strides, "VALID", dimension_numbers=layout
            )
        )
