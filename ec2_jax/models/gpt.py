"""The one GPT: a pre-norm causal transformer (Radford et al., 2019) over embedded inputs."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.models.layers import small_normal


class Cache(NamedTuple):
    """Each layer's keys and values, and which slots may be attended to."""

    keys: tuple[Float[Array, "batch head slot depth"], ...]
    values: tuple[Float[Array, "batch head slot depth"], ...]
    valid: Bool[Array, "batch slot"]


class GPT(nn.Module):
    """Callers add their own position embeddings: a position means something else to each."""

    layers: int
    heads: int
    width: int

    @nn.nowrap
    def empty_cache(self, batch: int, slots: int) -> Cache:
        zeros = (jnp.zeros((batch, self.heads, slots, self.width // self.heads)),) * self.layers
        return Cache(zeros, zeros, jnp.zeros((batch, slots), bool))

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch time dim"],
        valid: Bool[Array, "batch time"] | None = None,
        cache: Cache | None = None,
        offset: int | Int[Array, ""] = 0,
    ) -> tuple[Float[Array, "batch time dim"], Cache]:
        """Writes `x` into the cache from slot `offset`. Each input sees the valid slots up to its own."""
        batch, time, _ = x.shape
        cache = cache or self.empty_cache(batch, time)
        valid = jnp.ones((batch, time), bool) if valid is None else valid
        valid = jax.lax.dynamic_update_slice_in_dim(cache.valid, valid, offset, axis=1)
        causal = jnp.arange(valid.shape[1]) <= offset + jnp.arange(time)[:, None]
        visible = (valid[:, None, :] & causal)[:, None]

        written = []
        for layer, memory in enumerate(zip(cache.keys, cache.values, strict=True)):
            x, memory = Block(self.layers, name=f"block{layer}")(x, memory, visible, offset)
            written.append(memory)
        keys, values = zip(*written, strict=True)
        return nn.LayerNorm(name="norm")(x), Cache(keys, values, valid)


class Block(nn.Module):
    layers: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch time dim"],
        memory: tuple[Array, Array],
        visible: Bool[Array, "batch 1 time slot"],
        offset: int | Int[Array, ""],
    ) -> tuple[Float[Array, "batch time dim"], tuple[Array, Array]]:
        batch, time, width = x.shape
        _, heads, _, depth = memory[0].shape
        # GPT-2's scaling keeps the residual stream's size independent of depth.
        residual_init = nn.initializers.normal(0.02 / (2 * self.layers) ** 0.5)

        mixed = nn.Dense(3 * width, kernel_init=small_normal, name="qkv")(nn.LayerNorm(name="norm1")(x))
        query, *fresh = mixed.reshape(batch, time, 3, heads, depth).transpose(2, 0, 3, 1, 4)
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, new, offset, axis=2)
            for old, new in zip(memory, fresh, strict=True)
        )
        scores = jnp.einsum("bhtd,bhsd->bhts", query, keys) / depth**0.5
        # Finite, so that a padded input with nothing to see gives no NaN.
        weights = jax.nn.softmax(jnp.where(visible, scores, -1e30))
        attended = jnp.einsum("bhts,bhsd->bthd", weights, values).reshape(x.shape)
        x += nn.Dense(width, kernel_init=residual_init, name="merge")(attended)

        hidden = nn.Dense(4 * width, kernel_init=small_normal, name="expand")(nn.LayerNorm(name="norm2")(x))
        x += nn.Dense(width, kernel_init=residual_init, name="contract")(nn.gelu(hidden))
        return x, (keys, values)
