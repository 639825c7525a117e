"""The clips that a model learns from or is measured on: their features, split into training and held out."""

import collections
import functools
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.backbones.features import features_of, latents_of
from ec2_jax.config import ModelConfig
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.episodes import Episode
from ec2_jax.data.features import Clip, Features, Whitening, join_features
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.tokenizer import Tokenizer
from ec2_jax.errors import UserError
from ec2_jax.storage import files

_LOG = logging.getLogger(__name__)


class Corpus(NamedTuple):
    sources: list[Dataset]
    features: Features
    tokenizer: Tokenizer
    training: list[Clip]
    held_out: list[Clip]
    skipped: list[str]  # The ids of clips that cannot be used.

    @property
    def playable(self) -> list[Clip]:
        """The held-out clips that have a rival from the same dataset and camera."""
        distinct = collections.Counter(
            each[:2] for each in {(c.dataset, c.camera, c.content) for c in self.held_out}
        )
        return [clip for clip in self.held_out if distinct[clip.dataset, clip.camera] > 1]

    def sampler(
        self, clips: Sequence[Clip], whitening: Whitening, config: ModelConfig, weights: Sequence[float] = ()
    ) -> ClipSampler:
        return ClipSampler(clips, latents_of(self.features, whitening), self.tokenizer, config, weights)


def open_corpus(
    sources: list[Dataset], names: Sequence[str], backbone: Encoder, tokenizer: Tokenizer
) -> Corpus:
    def check_sentences(name: str, episodes: Iterable[Episode | Clip]) -> None:
        for episode in episodes:
            with files.reading(f"Episode {episode.id} of {name}", naming=True):
                tokenizer.encode_batch(episode.instructions)

    @functools.cache
    def check_every_source() -> None:
        for name, source in zip(names, sources, strict=True):
            check_sentences(name, source)

    parts = []
    for name, source in zip(names, sources, strict=True):
        parts.append(features_of(source, backbone, check_every_source))
        check_sentences(name, parts[-1].clips)
    features = join_features(parts)
    return Corpus(sources, features, tokenizer, *_split(features.clips, names))


def _split(clips: Sequence[Clip], names: Sequence[str]) -> tuple[list[Clip], list[Clip], list[str]]:
    """The training clips, the held-out ones, and the ids of those that cannot be used."""
    usable = [clip for clip in clips if clip.length > 1]
    if skipped := [clip.id for clip in clips if clip.length < 2]:
        _LOG.warning(
            "Skipping %d clip(s) of one frame, which show no motion: %s",
            len(skipped),
            ", ".join(skipped[:20]),
        )
    training = [clip for clip in usable if not clip.held_out]
    for number, name in enumerate(names):
        if (count := len({clip.content for clip in training if clip.dataset == number})) < 2:
            raise UserError(
                f"{name} has {count} distinct clip(s) to train on. Give it more, of two frames or longer."
            )
    return training, [clip for clip in usable if clip.held_out], skipped
