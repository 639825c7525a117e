"""The one GPT: a pre-norm causal transformer (Radford et al., 2019) over embedded inputs."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.models.affine import AffineWeights
from ec2_jax.models.layers import small_normal

Layer = Any  # A `Norm`, an `Affine`, or what `decode` puts in place of one.
# A layer's keys and values. Inside the GPT the batch is the last axis; `models.affine` says why.
Memory = tuple[Float[Array, "head depth slot batch"], Float[Array, "head depth slot batch"]]


class Cache(NamedTuple):
    """Each layer's keys and values, and which slots may be attended to."""

    keys: tuple[Float[Array, "batch head depth slot"], ...]
    values: tuple[Float[Array, "batch head depth slot"], ...]
    valid: Bool[Array, "batch slot"]


class Norm(NamedTuple):
    scale: Float[Array, "dim 1 #batch"]
    bias: Float[Array, "dim 1 #batch"]

    def __call__(self, x: Float[Array, "dim time batch"]) -> Float[Array, "dim time batch"]:
        return jax.nn.standardize(x, axis=0, epsilon=1e-6) * self.scale + self.bias


class Block(NamedTuple):
    norm1: Layer
    qkv: Layer
    merge: Layer
    norm2: Layer
    expand: Layer
    contract: Layer

    def __call__(
        self,
        x: Float[Array, "dim time batch"],
        memory: Memory,
        visible: Bool[Array, "time slot #batch"],
        offset: int | Int[Array, ""],
        outputs: int,
    ) -> tuple[Float[Array, "dim output batch"], Memory]:
        heads, depth = memory[0].shape[:2]
        query, *fresh = jnp.unstack(self.qkv(self.norm1(x)).reshape(3, heads, depth, *x.shape[1:]))
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, new, offset, axis=2)
            for old, new in zip(memory, fresh, strict=True)
        )
        x, query, visible = x[:, -outputs:], query[:, :, -outputs:], visible[-outputs:]
        x += self.merge(_attend(query / depth**0.5, keys, values, visible).reshape(x.shape))
        return x + self.contract(nn.gelu(self.expand(self.norm2(x)))), (keys, values)


def _attend(query: Array, keys: Array, values: Array, visible: Array) -> Array:
    # Finite, so that a padded input with nothing to see gives no NaN.
    if query.shape[2] == 1:  # As matmuls, these would be too small to pay for their calls.
        scores = (query[:, :, :, None] * keys[:, :, None]).sum(1)
        weights = jax.nn.softmax(jnp.where(visible, scores, -1e30), axis=2)
        return (weights[:, None] * values[:, :, None]).sum(3)
    scores = jnp.einsum("hdtb,hdsb->bhts", query, keys)
    weights = jax.nn.softmax(jnp.where(visible.transpose(2, 0, 1)[:, None], scores, -1e30))
    return jnp.einsum("bhts,hdsb->hdtb", weights, values)


class Network(NamedTuple):
    """The GPT's weights as a function, for use inside a scan."""

    blocks: tuple[Block, ...]
    norm: Layer

    def __call__(
        self,
        x: Float[Array, "dim time batch"],
        memories: tuple[Memory, ...],
        valid: Bool[Array, "slot #batch"],
        offset: int | Int[Array, ""],
        outputs: int = 0,
    ) -> tuple[Float[Array, "dim output batch"], tuple[Memory, ...]]:
        causal = jnp.arange(len(valid)) <= offset + jnp.arange(x.shape[1])[:, None]
        written = []
        for block, memory in zip(self.blocks, memories, strict=True):
            wanted = outputs if block is self.blocks[-1] else 0
            x, memory = block(x, memory, valid & causal[..., None], offset, wanted)
            written.append(memory)
        return self.norm(x), tuple(written)


class GPT(nn.Module):
    """Callers add their own position embeddings: a position means something else to each."""

    layers: int
    heads: int
    width: int

    @nn.nowrap
    def empty_cache(self, batch: int, slots: int) -> Cache:
        zeros = (jnp.zeros((batch, self.heads, self.width // self.heads, slots)),) * self.layers
        return Cache(zeros, zeros, jnp.zeros((batch, slots), bool))

    @nn.compact
    def network(self) -> Network:
        blocks = (_BlockWeights(self.layers, self.width, name=f"block{i}")() for i in range(self.layers))
        return Network(tuple(blocks), _NormWeights(self.width, name="norm")())

    def __call__(
        self,
        x: Float[Array, "batch time dim"],
        valid: Bool[Array, "batch time"] | None = None,
        cache: Cache | None = None,
        offset: int | Int[Array, ""] = 0,
        outputs: int = 0,
    ) -> tuple[Float[Array, "batch output dim"], Cache]:
        """Writes `x` into the cache from slot `offset`. Each input sees the valid slots up to its own.

        With `outputs`, only that many of the last positions are finished and returned.
        """
        batch, time, _ = x.shape
        cache = cache or self.empty_cache(batch, time)
        valid = jnp.ones((batch, time), bool) if valid is None else valid
        valid = jax.lax.dynamic_update_slice_in_dim(cache.valid, valid, offset, axis=1)
        hidden, written = self.network()(x.T, memories(cache), valid.T, offset, outputs)
        keys, values = zip(*jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), written), strict=True)
        return hidden.T, Cache(keys, values, valid)


def memories(cache: Cache) -> tuple[Memory, ...]:
    pairs: Any = tuple(zip(cache.keys, cache.values, strict=True))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), pairs)


class _NormWeights(nn.Module):
    width: int

    @nn.compact
    def __call__(self) -> Norm:
        scale = self.param("scale", nn.initializers.ones, (self.width,))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        return Norm(scale[:, None, None], bias[:, None, None])


class _BlockWeights(nn.Module):
    layers: int
    width: int

    @nn.compact
    def __call__(self) -> Block:
        width = self.width
        # GPT-2's scaling keeps the residual stream's size independent of depth.
        residual_init = nn.initializers.normal(0.02 / (2 * self.layers) ** 0.5)
        return Block(
            _NormWeights(width, name="norm1")(),
            AffineWeights(width, 3 * width, small_normal, name="qkv")(),
            AffineWeights(width, width, residual_init, name="merge")(),
            _NormWeights(width, name="norm2")(),
            AffineWeights(width, 4 * width, small_normal, name="expand")(),
            AffineWeights(4 * width, width, residual_init, name="contract")(),
        )
