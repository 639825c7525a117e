"""DINOv2's small vision transformer (Oquab et al., 2023), under the names of its weights on the Hub."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, UInt8

from ec2_jax.backbones.base import Backbone, Grid, Weights, imagenet_normalised
from ec2_jax.data import hub
from ec2_jax.models.kernels.matmuls import Dense

_PATCH, _WIDTH, _HEADS, _LAYERS = 14, 384, 6, 12
_TRAINED_SIDE = 37  # Patches.
_BLOCK_NAMES = {
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "merge": "attention.output.dense",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
    "norm1": "norm1",
    "norm2": "norm2",
}


class DINOv2(Backbone):
    def load(self) -> Weights:
        stored = safetensors.numpy.load_file(hub.download("facebook/dinov2-small", "model.safetensors"))
        flat = {
            "class_token": stored["embeddings.cls_token"][0],
            "positions": stored["embeddings.position_embeddings"][0],
        }
        layers = {"patches": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
        for index in range(_LAYERS):
            ours, theirs = f"block{index}", f"encoder.layer.{index}"
            layers |= {f"{ours}/{own}": f"{theirs}.{name}" for own, name in _BLOCK_NAMES.items()}
            flat |= {f"{ours}/gain{n}": stored[f"{theirs}.layer_scale{n}.lambda1"] for n in (1, 2)}
        for ours, theirs in layers.items():
            weight = stored[f"{theirs}.weight"]
            # PyTorch's axes are output, input, and then a convolution's rows and columns.
            weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
            flat[f"{ours}/{'scale' if weight.ndim == 1 else 'kernel'}"] = np.ascontiguousarray(weight)
            flat[f"{ours}/bias"] = stored[f"{theirs}.bias"]
        return unflatten_dict(flat, sep="/")

    def preprocess(self, frame: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "size size 3"]:
        """To the nearest whole number of patches."""
        return self.resized(frame, _PATCH * round(self.config.image_size / _PATCH))

    def __call__(self, weights: Weights, images: UInt8[Array, "batch size size 3"]) -> Grid:
        return jnp.asarray(_Transformer().apply({"params": weights}, imagenet_normalised(images)))


class _Transformer(nn.Module):
    @nn.compact
    def __call__(self, images: Float[Array, "batch size size 3"]) -> Grid:
        """The patches' tokens, after the last norm."""
        x = nn.Conv(_WIDTH, (_PATCH, _PATCH), _PATCH, "VALID", name="patches")(images)
        batch, side = x.shape[:2]
        positions = self.param("positions", nn.initializers.zeros, (1 + _TRAINED_SIDE**2, _WIDTH))
        class_token = self.param("class_token", nn.initializers.zeros, (1, _WIDTH)) + positions[0]
        resize = _bicubic(_TRAINED_SIDE, side)
        x += jnp.einsum("ia,jb,abc->ijc", resize, resize, positions[1:].reshape(_TRAINED_SIDE, -1, _WIDTH))

        x = jnp.concatenate([jnp.tile(class_token, (batch, 1, 1)), x.reshape(batch, -1, _WIDTH)], axis=1)
        for index in range(_LAYERS):
            x = _Block(name=f"block{index}")(x)
        return nn.LayerNorm(name="norm")(x[:, 1:]).reshape(batch, side, side, _WIDTH)


class _Block(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "batch token dim"]) -> Float[Array, "batch token dim"]:
        gains = [self.param(f"gain{n}", nn.initializers.ones, (_WIDTH,)) for n in (1, 2)]
        normed = nn.LayerNorm(name="norm1")(x)
        query, key, value = (
            Dense(_WIDTH, name=name)(normed).reshape(*x.shape[:2], _HEADS, -1)
            for name in ("query", "key", "value")
        )
        x += gains[0] * Dense(_WIDTH, name="merge")(
            nn.dot_product_attention(query, key, value).reshape(x.shape)
        )
        hidden = Dense(4 * _WIDTH, name="expand")(nn.LayerNorm(name="norm2")(x))
        return x + gains[1] * Dense(_WIDTH, name="contract")(nn.gelu(hidden, approximate=False))


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's resampling, as the reference uses: Keys's kernel at -0.75, where JAX's is at -0.5."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return (weights[..., None] * np.eye(old)[taps.clip(0, old - 1)]).sum(1).astype(np.float32)
