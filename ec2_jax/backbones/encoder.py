"""A backbone with its weights, frozen: frames in, pooled features out."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ec2_jax import plugins
from ec2_jax.backbones.base import Backbone, Grid, Weights
from ec2_jax.config import BackboneConfig, to_dict
from ec2_jax.errors import UserError
from ec2_jax.runtime.blocks import block_size, in_blocks
from ec2_jax.runtime.compiling import in_float32
from ec2_jax.runtime.precision import backbone_precision
from ec2_jax.storage import files

Reader = Callable[[Any, Grid, list[Grid]], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    config: BackboneConfig
    weights: Weights = dataclasses.field(repr=False)
    # Of the operands in the backbone's matmuls. All else is float32.
    precision: str = dataclasses.field(default_factory=lambda: backbone_precision(acting=True))
    _compiled: set[Hashable] = dataclasses.field(default_factory=set, init=False, repr=False)

    @classmethod
    def pretrained(cls, config: BackboneConfig) -> "Encoder":
        return cls(config, jax.tree.map(np.asarray, plugins.build(config, "backbone").load()))

    def for_datasets(self) -> "Encoder":
        """For the many frames that are trained on: in bfloat16 where the hardware has it."""
        precision = backbone_precision(acting=False)
        return self if precision == self.precision else dataclasses.replace(self, precision=precision)

    def __call__(
        self, frames: Sequence[np.ndarray] | np.ndarray, block: int = 0
    ) -> Float[np.ndarray, "batch feature"]:
        """Takes uint8 frames of any size."""
        images = np.stack(list(map(self._backbone.preprocess, frames)))
        run = functools.partial(_encode, self._backbone, self.precision, self._device_weights)
        return self._in_blocks(run, block, None, images)

    def read(
        self, frames: Sequence[np.ndarray], block: int, most_pixels: int, reader: Reader, constants: Any
    ) -> tuple[Float[np.ndarray, "batch feature"], Any]:
        """The features, and what `reader` makes of the constants, the grid and the tracking grids."""
        smaller = self._smaller(most_pixels)
        sizes = [self._backbone, smaller] if smaller != self._backbone else [smaller]
        images = [np.stack(list(map(each.preprocess, frames))) for each in sizes]
        run = functools.partial(
            _read, self._backbone, smaller, self.precision, reader, self._device_weights, constants
        )
        return self._in_blocks(run, block, (reader, jax.tree.structure(constants)), images)

    def traced(
        self, most_pixels: int, reader: Reader, constants: Any
    ) -> tuple[list[Backbone], jax.tree_util.Partial]:
        """`read` for use under `jit`: the backbones that preprocess, and a function of their images."""
        sizes = [self._backbone, self._smaller(most_pixels)]
        read = _bound_read(*sizes, self.precision, reader)
        return sizes, jax.tree_util.Partial(read, self._device_weights, constants)

    def _in_blocks(self, run: Callable[[Any], Any], block: int, program: Hashable, images: Any) -> Any:
        block = block or block_size()
        results = in_blocks(run, block, images, compiled=(program, block) in self._compiled)
        self._compiled.add((program, block))
        return results

    def _smaller(self, most_pixels: int) -> Backbone:
        config = dataclasses.replace(self.config, image_size=min(self.config.image_size, most_pixels))
        return dataclasses.replace(self._backbone, config=config)

    def tracking_grids(self, frame: np.ndarray, most_pixels: int) -> list[Array]:
        """Of one frame, scaled to at most `most_pixels` a side."""
        backbone = self._smaller(most_pixels)
        return _tracking_grids(backbone, self.precision, self._device_weights, backbone.preprocess(frame))

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _backbone(self) -> Backbone:
        return plugins.build(self.config, "backbone")

    @functools.cached_property
    def _device_weights(self) -> Weights:
        return jax.device_put(self._backbone.for_device(self.weights))

    @functools.cached_property
    def _digest(self) -> str:
        """Of the weights and the code themselves: a file can change under its name."""
        weights = [self.config.plugins, files.digest_arrays(jax.tree.leaves(self.weights))]
        code = files.digest_files(plugins.user_sources(self.config).values())
        arithmetic = jax.default_backend(), self.precision
        return files.digest_value([{**to_dict(self.config), "weights": weights}, code, *arithmetic])


@functools.cache  # The same function each time, or a program that takes it would compile again.
def _bound_read(*static: Any) -> Callable[..., Any]:
    return functools.partial(_read, *static)


def pool(grid: Grid, cells: int) -> Float[Array, "batch feature"]:
    """Each channel's mean around each point of a `cells` by `cells` lattice; 1 is the plain mean.

    The cells overlap, so features change smoothly as an object moves. From ten demonstrations
    that places it far better than a soft-argmax does.
    """
    if grid.ndim != 4 or grid.shape[1] != grid.shape[2]:
        raise UserError(
            f"The backbone returned shape {list(grid.shape)}. Return [batch, side, side, channel]; "
            "the side is 1 for one vector a frame."
        )
    matrix = pooling_matrix(grid.shape[1], cells)
    return (matrix @ grid.reshape(len(grid), -1, grid.shape[-1])).reshape(len(grid), -1)


def pooling_matrix(side: int, grid: int) -> Float[np.ndarray, "cell pixel"]:
    pixels, centres = ((np.arange(count) + 0.5) / count for count in (side, grid))
    tents = np.stack([np.interp(pixels, centres, cell) for cell in np.eye(grid)])
    tents /= np.maximum(tents.sum(1, keepdims=True), 1e-9)
    return np.kron(tents, tents).astype(np.float32)


@functools.partial(jax.jit, static_argnums=(0, 1))
@in_float32
def _encode(backbone: Backbone, precision: str, weights: Weights, images: Array) -> Array:
    with jax.default_matmul_precision(precision):
        grid = backbone(weights, images)
    return pool(grid, backbone.config.grid)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@in_float32
def _read(
    backbone: Backbone,
    smaller: Backbone,
    precision: str,
    reader: Reader,
    weights: Weights,
    constants: Any,
    images: list[Array],
) -> tuple[Array, Any]:
    """Where the two sizes are the same, XLA runs the layers that they share once."""
    with jax.default_matmul_precision(precision):
        grid, tracked = backbone(weights, images[0]), smaller.tracking_grids(weights, images[-1])
    return pool(grid, backbone.config.grid), reader(constants, grid, tracked)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _tracking_grids(backbone: Backbone, precision: str, weights: Weights, image: Array) -> list[Array]:
    with jax.default_matmul_precision(precision):
        return [grid[0] for grid in backbone.tracking_grids(weights, image[None])]
