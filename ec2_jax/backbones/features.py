"""A dataset's features and latents, made once and then read from the cache."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.data.features import Features, Whitening, read_features, write_features, write_latents
from ec2_jax.data.rlds import Dataset
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage.cache import cached, entry_path

_MOST_OF_A_PART = 0.25  # Of a dataset's episodes. For more, all are encoded, which other runs can share.


def features_of(dataset: Dataset, encoder: Encoder, check: Callable[[], None] = lambda: None) -> Features:
    """`check` runs before any encoding, and not at all if there is none to do."""

    def encode(path: Path, dataset: Dataset, encoder: Encoder) -> None:
        check()
        _encode(path, dataset, encoder, range(len(dataset)))

    return read_features(cached("features", encode, dataset, encoder.for_datasets()))


def features_of_some(
    dataset: Dataset, encoder: Encoder, numbers: Sequence[int]
) -> tuple[Features, list[int]]:
    """Features that include those episodes', and each one's index in them."""
    inputs = dataset, encoder.for_datasets()
    if len(numbers) > _MOST_OF_A_PART * len(dataset) or entry_path("features", *inputs).exists():
        return features_of(dataset, encoder), list(numbers)
    return read_features(cached("features", _encode, *inputs, numbers)), list(range(len(numbers)))


def _encode(path: Path, dataset: Dataset, encoder: Encoder, numbers: Sequence[int]) -> None:
    episodes = progress_bar("Encoding frames", len(numbers), map(dataset.__getitem__, numbers))
    write_features(path, episodes, lambda frames: (encoder(frames), None))


def latents_of(features: Features, whitening: Whitening) -> np.ndarray:
    return np.load(cached("latents", write_latents, features, whitening), mmap_mode="r")
