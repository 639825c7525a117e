"""R3M's and BC-Z's objectives, retrained on the shared backbone's latents. Neither is the released model."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.methods.base import Method, Metrics, Settings
from ec2_jax.models.layers import MLP, ClipEncoder
from ec2_jax.objectives.contrastive import Vectors, cosine_loss, info_nce

Tokens = Int[Array, "batch token"]
Clips = Float[Array, "batch time latent"]

_NEGATIVES = 3
_PENALTY = 1e-5


class _FrozenSentences(Method):
    needs_word_vectors = True

    def encode_instruction(self, tokens: Tokens | None = None, clips: Clips | None = None) -> Vectors:
        if tokens is not None:
            return self.embed_sentences(tokens)
        assert clips is not None
        return self.embed_videos(clips)

    def embed_videos(self, clips: Clips) -> Vectors:
        raise NotImplementedError

    def embed_sentences(self, tokens: Tokens) -> Vectors:
        """The mean of the tokens' pre-trained vectors, with a mean square of 1."""
        vectors = jnp.asarray(self.variables["constants"]["word_vectors"])[tokens].astype(jnp.float32)
        return _sized(jnp.where(tokens[..., None] >= 0, vectors, 0).sum(1))


def _sized(x: Vectors) -> Vectors:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


class R3M(_FrozenSentences):
    """Time-contrastive learning and video-language alignment (Nair et al., 2022)."""

    def setup(self) -> None:
        width = self.config.width
        self.encoder, self.scorer = MLP(4 * width, width), MLP(4 * width, 1)
        # No loss trains it. With the head's first layer it is the one layer that the paper gives a video.
        self.mixer = nn.Dense(width, use_bias=False)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        size, time, _ = batch.clips.shape
        noise_key, time_key, rival_key = jax.random.split(key, 3)
        frames = self.encoder(
            batch.clips + self.config.clip_noise * jax.random.normal(noise_key, batch.clips.shape)
        )
        self._mix(frames)  # So that its weights are made.
        times = jax.random.uniform(time_key, (size, time)).argsort(1)[:, jnp.arange(3) % time].sort(1)
        early, middle, late = jnp.unstack(jnp.take_along_axis(frames, times[..., None], axis=1), axis=1)
        rivals = jax.random.randint(rival_key, (size, _NEGATIVES), 0, size)
        allowed = jnp.pad(
            batch.content[rivals] != batch.content[:, None], ((0, 0), (2, 0)), constant_values=True
        )

        def contrast(scores: Array, counted: Bool[Array, "batch"]) -> Float[Array, ""]:
            return info_nce(jnp.where(allowed, scores, -jnp.inf), counted)

        # The nearer frame, against a farther one and other videos'.
        candidates = jnp.concatenate([middle[:, None], late[:, None], middle[rivals]], axis=1)
        distances = jnp.sqrt(jnp.square(early[:, None] - candidates).sum(-1) + 1e-8)
        # Progress from the first frame, against less progress and other videos'.
        first = frames[:, 0]
        pairs = [jnp.concatenate([first, each], axis=1) for each in (late, early)]
        changes = jnp.concatenate([jnp.stack(pairs, axis=1), pairs[0][rivals]], axis=1)
        sentences = jnp.repeat(self.embed_sentences(batch.tokens)[:, None], changes.shape[1], axis=1)
        scores = self.scorer(jnp.concatenate([changes, sentences], axis=-1))[..., 0]
        metrics = {
            "time_contrast": contrast(-distances, jnp.ones(size, bool)),
            "language_contrast": contrast(scores, batch.tokens[:, 0] >= 0),
        }
        norms = jnp.abs(frames).sum(-1) + jnp.sqrt(jnp.square(frames).sum(-1) + 1e-8)
        return sum(metrics.values()) + _PENALTY * norms.mean(), metrics

    def embed_videos(self, clips: Clips) -> Vectors:
        return self._mix(self.encoder(clips))

    def features(
        self,
        instruction: Vectors,
        history: Float[Array, "batch visible latent"],
        valid: Bool[Array, "batch visible"],
    ) -> Vectors:
        """The latest frame's embedding; shown none, the instruction's."""
        return jnp.where(valid[:, -1:], self.encoder(history[:, -1]), instruction)

    def _mix(self, frames: Float[Array, "batch time dim"]) -> Vectors:
        return _sized(self.mixer(frames.reshape(len(frames), -1)))


class BCZ(_FrozenSentences):
    """A video encoder regressed onto the sentence's embedding (Jang et al., 2022)."""

    head: ClassVar[Settings] = {"film": True, "gpt_scale": 0.0, "loss": "huber", "prompt_noise": 0.1}

    def setup(self) -> None:
        self.encoder = ClipEncoder(self.config.width, self.config.width)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        seen = self.encoder(batch.clips + self.config.clip_noise * jax.random.normal(key, batch.clips.shape))
        return cosine_loss(seen, self.embed_sentences(batch.tokens), batch.tokens[:, 0] >= 0), {}

    def embed_videos(self, clips: Clips) -> Vectors:
        return _sized(self.encoder(clips))
