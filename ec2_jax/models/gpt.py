"""The one GPT: a pre-norm causal transformer (Radford et al., 2019) over embedded inputs."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ec2_jax.models.kernels.matmuls import Dense
from ec2_jax.models.layers import small_normal

Memory = Float[Array, "batch 2 head slot depth"]  # A layer's keys and values.


class Cache(NamedTuple):
    """What the GPT has read so far."""

    memories: tuple[Memory, ...]
    valid: Bool[Array, "batch slot"]


class GPT(nn.Module):
    """Callers add their own position embeddings: a position means something else to each."""

    layers: int
    heads: int
    width: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch time dim"],
        valid: Bool[Array, "batch time"] | None = None,
        cache: Cache | None = None,
        outputs: int = 0,
    ) -> tuple[Float[Array, "batch output dim"], Cache]:
        """Reads `x` after what is in the cache. Each input sees the valid ones up to itself.

        With `outputs`, only that many of the last positions are finished and returned.
        """
        batch, time, _ = x.shape
        valid = jnp.ones((batch, time), bool) if valid is None else valid
        valid = jnp.concatenate([cache.valid, valid], axis=1) if cache else valid
        slots = valid.shape[1]
        visible = valid[:, None] & jnp.tri(time, slots, slots - time, dtype=bool)

        memories = []
        for layer in range(self.layers):
            block = Block(self.layers, self.heads, name=f"block{layer}")
            wanted = outputs if layer == self.layers - 1 else 0
            x, memory = block(x, cache.memories[layer] if cache else None, visible, wanted)
            memories.append(memory)
        return nn.LayerNorm(name="norm")(x), Cache(tuple(memories), valid)


class Block(nn.Module):
    layers: int
    heads: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch time dim"],
        past: Memory | None,
        visible: Bool[Array, "batch time slot"],
        outputs: int,
    ) -> tuple[Float[Array, "batch output dim"], Memory]:
        batch, time, width = x.shape
        # GPT-2's scaling keeps the residual stream's size independent of depth.
        residual_init = nn.initializers.normal(0.02 / (2 * self.layers) ** 0.5)

        qkv = Dense(3 * width, kernel_init=small_normal, name="qkv")(nn.LayerNorm(name="norm1")(x))
        qkv = qkv.reshape(batch, time, 3, self.heads, -1).transpose(0, 2, 3, 1, 4)
        memory = qkv[:, 1:] if past is None else jnp.concatenate([past, qkv[:, 1:]], axis=3)
        x, queries, visible = x[:, -outputs:], qkv[:, 0, :, -outputs:], visible[:, None, -outputs:]

        scores = queries @ memory[:, 0].mT / queries.shape[-1] ** 0.5
        # Finite, so that a padded input with nothing to see gives no NaN.
        attended = jax.nn.softmax(jnp.where(visible, scores, -1e30)) @ memory[:, 1]
        x += Dense(width, kernel_init=residual_init, name="merge")(attended.swapaxes(1, 2).reshape(x.shape))

        hidden = Dense(4 * width, kernel_init=small_normal, name="expand")(nn.LayerNorm(name="norm2")(x))
        return x + Dense(width, kernel_init=residual_init, name="contract")(nn.gelu(hidden)), memory
