"""The GPT as a trajectory completer, over `[prompt][visible frames][queries]`."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.config import ModelConfig
from ec2_jax.models.gpt import GPT, Cache
from ec2_jax.models.prompts import Prompt


class Completer(nn.Module):
    """Positions count from the start of the window, so the model never learns the step count."""

    config: ModelConfig
    gpt: GPT

    def setup(self) -> None:
        config = self.config
        shape = (config.visible_frames + config.cropped_frames, config.width)
        self.frame_positions = self.param("frame_positions", nn.initializers.normal(0.3), shape)
        self.queries = self.param("queries", nn.initializers.normal(0.3), shape)
        scaled = nn.initializers.variance_scaling(0.25, "fan_in", "normal")
        self.encoder = nn.Dense(config.width, kernel_init=scaled)
        self.readout = nn.Dense(config.latent_dim, kernel_init=scaled)

    def __call__(
        self,
        prompt: Prompt,
        frames: Float[Array, "batch visible latent"],
        valid: Bool[Array, "batch visible"],
        frame_positions: Int[Array, "batch visible"],
        query_positions: Int[Array, "batch cropped"],
    ) -> Float[Array, "batch cropped latent"]:
        """Predicts the latent frame at each query's position."""
        x, valid = self._embed(frames, valid, frame_positions, query_positions)
        x, valid = jnp.concatenate([prompt.embeddings, x], 1), jnp.concatenate([prompt.valid, valid], 1)
        return self.readout(self.gpt(x, valid, outputs=query_positions.shape[1])[0])

    def read_prompt(self, prompt: Prompt) -> Cache:
        return self.gpt(prompt.embeddings, prompt.valid)[1]

    def next_feature(
        self, cache: Cache, frames: Float[Array, "batch visible latent"], valid: Bool[Array, "batch visible"]
    ) -> Float[Array, "batch dim"]:
        """The GPT's output at the first future query, exactly as in a suffix crop."""
        batch, visible = valid.shape
        positions = jnp.broadcast_to(jnp.arange(visible + 1), (batch, visible + 1))
        x, valid = self._embed(frames, valid, positions[:, :-1], positions[:, -1:])
        return self.gpt(x, valid, cache, outputs=1)[0][:, 0]

    def _embed(
        self, frames: Array, valid: Array, frame_positions: Array, query_positions: Array
    ) -> tuple[Array, Array]:
        seen = self.encoder(jnp.where(valid[..., None], frames, 0)) + self.frame_positions[frame_positions]
        x = jnp.concatenate([seen, self.queries[query_positions]], axis=1)
        return x, jnp.concatenate([valid, jnp.ones(query_positions.shape, bool)], axis=1)
