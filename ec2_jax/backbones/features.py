"""A dataset's features and latents, made once and then read from the cache."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.data.features import Features, Whitening, read_features, write_features, write_latents
from ec2_jax.data.rlds import Dataset
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage.cache import cached


def features_of(dataset: Dataset, encoder: Encoder, check: Callable[[], None] = lambda: None) -> Features:
    """`check` runs before any encoding, and not at all if there is none to do."""

    def encode(path: Path, dataset: Dataset, encoder: Encoder) -> None:
        check()
        episodes = progress_bar("Encoding frames", len(dataset), dataset)
        write_features(path, episodes, lambda frames: (encoder(frames), None))

    return read_features(cached("features", encode, dataset, encoder.for_datasets()))


def latents_of(features: Features, whitening: Whitening) -> np.ndarray:
    return np.load(cached("latents", write_latents, features, whitening), mmap_mode="r")
