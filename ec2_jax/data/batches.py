"""Pre-training batches. Each is a pure function of its generator, so a run can resume anywhere."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ec2_jax.config import ModelConfig
from ec2_jax.data.features import Clip
from ec2_jax.data.sentences import wording
from ec2_jax.data.tokenizer import PADDING, Tokenizer
from ec2_jax.data.video import spanning_indices

_STRETCH = 16


class Batch(NamedTuple):
    clips: Float[Any, "batch time latent"]  # Frames that span each clip, for the game.
    content: Int[Any, "batch"]  # Equal for clips with the same frames.
    windows: Float[Any, "batch window latent"]  # Frames one stride apart, for completion.
    valid: Bool[Any, "batch window"]  # False beyond the clip's ends.
    crop_starts: Int[Any, "batch"]
    tokens: Int[Any, "batch token"]  # All padding for a clip with no sentence.
    tasks: Int[Any, "batch"]  # Equal for clips of one task.


def frame_stride(fps: float | None, config: ModelConfig) -> int:
    """Where the rate is unknown, every frame is used."""
    return max(1, round((fps or 0) / config.frame_rate))


class ClipSampler:
    """Draws from clips of two frames or more."""

    def __init__(
        self,
        clips: Sequence[Clip],
        latents: Float[np.ndarray, "frame latent"],
        tokenizer: Tokenizer,
        config: ModelConfig,
        weights: Sequence[float] = (),
    ) -> None:
        """`weights` are each dataset's share of the batches. By default that is its share of the clips."""
        self.clips, self._latents, self._config = clips, np.asarray(latents), config
        self._first_rows = np.array([clip.first_row for clip in clips])
        self._lengths = np.array([clip.length for clip in clips])
        self._strides = np.array([frame_stride(clip.fps, config) for clip in clips])
        self._content = np.array([clip.content for clip in clips], np.int32)
        self._tasks = np.unique([wording(clip.task) for clip in clips], return_inverse=True)[1]
        cameras = np.unique([f"{clip.dataset} {clip.camera}" for clip in clips], return_inverse=True)[1]
        self.by_camera = [np.flatnonzero(cameras == camera) for camera in range(cameras.max() + 1)]
        self._by_task = [each[np.argsort(self._tasks[each], kind="stable")] for each in self.by_camera]
        datasets = np.array([clip.dataset for clip in clips])
        chances = np.array(weights)[datasets] / np.bincount(datasets)[datasets] if weights else None
        self._shares = np.bincount(cameras, chances) / np.bincount(cameras, chances).sum()

        self._sentence_counts = np.array([len(clip.instructions) for clip in clips])
        self._first_sentences = np.cumsum(self._sentence_counts) - self._sentence_counts
        tokens = tokenizer.encode_batch([text for clip in clips for text in clip.instructions])
        self.vocabulary = tuple(np.unique(tokens[tokens != PADDING]).tolist())
        self._tokens = np.pad(
            tokens, ((0, 1), (0, 0)), constant_values=PADDING
        )  # The last row is no sentence.

    def sample(self, rng: np.random.Generator, size: int, rows: range | None = None) -> Batch:
        """A training batch from one dataset and camera: clips of two are told apart at a glance."""
        members = self._by_task[rng.choice(len(self._shares), p=self._shares)]
        # First some stretches of them, so that a step costs the same however many there are.
        stretches = -(-len(members) // _STRETCH)
        places = _STRETCH * rng.choice(stretches, (min(stretches, size), 1), replace=False) + np.arange(
            _STRETCH
        )
        members = members[(places[places < len(members)] + rng.integers(len(members))) % len(members)]
        # Shuffled within each task, cut into runs, and the runs shuffled: no clip comes twice.
        members = rng.permutation(members)
        members = members[np.argsort(self._tasks[members], kind="stable")]
        runs = (np.arange(len(members)) + rng.integers(len(members))) // self._config.related_clips
        order = np.argsort(rng.random(runs[-1] + 1)[runs], kind="stable")
        return self.gather(rng, np.resize(members[order], size), jitter=True, rows=rows)

    def gather(
        self,
        rng: np.random.Generator,
        chosen: Int[np.ndarray, "batch"],
        jitter: bool = False,
        rows: range | None = None,
    ) -> Batch:
        """The chosen clips, each with a random crop and one of its sentences. Only `rows` are read."""
        config, size = self._config, len(chosen)
        first_rows, lengths, strides = (
            a[chosen, None] for a in (self._first_rows, self._lengths, self._strides)
        )

        spanning = spanning_indices(lengths[:, 0], config.clip_frames)
        if jitter:
            spacing = (lengths - 1) / (config.clip_frames - 1)
            shifts = np.rint(spacing * rng.uniform(-0.5, 0.5, spanning.shape)).astype(int)
            spanning = np.sort(np.clip(spanning + shifts, 0, lengths - 1))

        # Half the crops are suffixes, as a policy's are. The frame before a crop is always real.
        visible = config.visible_frames
        inner = rng.integers(1, max(visible, 2), size)
        crop_starts = np.where(rng.random(size) < 0.5, visible, inner)
        last_seen = rng.integers(0, np.maximum(lengths - strides, 1))
        times = last_seen + strides * (np.arange(visible + config.cropped_frames) - crop_starts[:, None] + 1)

        counts = self._sentence_counts[chosen]
        sentences = np.where(
            counts, self._first_sentences[chosen] + rng.integers(0, np.maximum(counts, 1)), -1
        )
        own = slice(None) if rows is None else slice(rows.start, rows.stop)
        return Batch(
            clips=self._latents[(first_rows + spanning)[own]],
            content=self._content[chosen[own]],
            windows=self._latents[(first_rows + np.clip(times, 0, lengths - 1))[own]],
            valid=((times >= 0) & (times < lengths))[own],
            crop_starts=crop_starts[own].astype(np.int32),
            tokens=self._tokens[sentences[own]],
            tasks=self._tasks[chosen[own]].astype(np.int32),
        )
