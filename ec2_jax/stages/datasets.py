"""Recordings and their features, made once and then read from the cache."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import cast

import numpy as np

from ec2_jax import files
from ec2_jax.cache import cached
from ec2_jax.config import BackboneConfig, CorpusConfig, DemonstrationConfig
from ec2_jax.data.converting import convert
from ec2_jax.data.episodes import Episode
from ec2_jax.data.features import Features, Whitening, read_features, write_features, write_latents
from ec2_jax.data.opening import open_dataset
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.data.sources.base import Source
from ec2_jax.envs.metaworld.tasks import METAWORLD
from ec2_jax.envs.pool import renderer
from ec2_jax.envs.recording import record_episodes
from ec2_jax.envs.setup import Purpose, Setup, Start, simulator_versions
from ec2_jax.envs.tasks import CORPUS_TASKS, TASKS
from ec2_jax.policy.backbone import Backbone
from ec2_jax.progress import progress_bar

_LOG = logging.getLogger(__name__)
_RECORDING_CODE = ("envs/**/*.py", "data/episodes.py", "data/rlds.py")
_FEATURE_CODE = (
    "data/features.py",
    "data/video.py",
    "models/resnet.py",
    "models/kernels/winograd.py",
    "policy/backbone.py",
)
_INSTRUCTION_VIDEOS = 5


def given(path: str, backbone: BackboneConfig, workers: int) -> Dataset:
    """What `--data` names. A dataset in another layout is prepared into the cache, with default settings."""
    source = open_dataset(path)
    if not isinstance(source, Source):
        return cast(Dataset, source)
    size = round(backbone.image_size / backbone.crop)
    _LOG.info("%s", "\n".join(source.describe()))
    key = [source.digest(), source.path.name, size]
    folder = cached("prepared", key, ["data/**/*.py"], lambda to: convert(source, to, size, workers))
    return Dataset(folder, label=path)


def corpus(config: CorpusConfig, seed: int, workers: int) -> Dataset:
    cameras, count = config.cameras, config.clips_per_task
    # No two tasks share a start, or their clips could begin with the same frame.
    jobs = [
        (
            Setup(task, cameras[clip % len(cameras)], config.image_size),
            Start(Purpose.CORPUS, seed, number * count + clip),
        )
        for number, task in enumerate(config.tasks or CORPUS_TASKS)
        for clip in range(count)
    ]
    stride = max(1, round(config.stride * jobs[0][0].suite.control_rate / METAWORLD.control_rate))
    return _recording("the corpus", jobs, stride, workers)


def demonstrations(task: str, config: DemonstrationConfig, seed: int, workers: int) -> Dataset:
    jobs = _jobs(task, config, Purpose.DEMONSTRATION, seed, config.count)
    return _recording(f"{task} demonstrations", jobs, 1, workers)


def instruction_videos(task: str, config: DemonstrationConfig, seed: int, workers: int) -> Dataset:
    """Further episodes, which no policy is fitted on."""
    jobs = _jobs(task, config, Purpose.INSTRUCTION, seed, _INSTRUCTION_VIDEOS)
    return _recording(f"{task} instructions", jobs, TASKS[task].suite.film_stride, workers)


def _jobs(
    task: str, config: DemonstrationConfig, purpose: Purpose, seed: int, count: int
) -> list[tuple[Setup, Start]]:
    setup = Setup(task, config.camera, config.image_size, config.starts_from)
    return [(setup, Start(purpose, seed, index)) for index in range(count)]


def _recording(name: str, jobs: Sequence[tuple[Setup, Start]], stride: int, workers: int) -> Dataset:
    def record(path: Path) -> None:
        write_dataset(
            path, progress_bar(f"Recording {name}", len(jobs), record_episodes(jobs, stride, workers))
        )

    key = [
        [[astuple(setup), astuple(start), simulator_versions(setup.suite)] for setup, start in jobs],
        stride,
        renderer(),
    ]
    return Dataset(cached("recordings", key, _RECORDING_CODE, record))


def features(dataset: Dataset, backbone: Backbone, check: Callable[[], None] = lambda: None) -> Features:
    """`check` runs before any encoding, and not at all if there is none to do."""

    def encode(path: Path) -> None:
        check()
        episodes: Iterator[Episode] = progress_bar("Encoding frames", len(dataset), dataset)
        write_features(path, episodes, backbone)

    key = [dataset.digest(), backbone.fingerprint]
    return read_features(cached("features", key, _FEATURE_CODE, encode))


def latents(source: Features, whitening: Whitening) -> np.ndarray:
    key = [source.name, files.digest_arrays(whitening)]
    path = cached("latents", key, _FEATURE_CODE, lambda path: write_latents(path, source, whitening))
    return np.load(path, mmap_mode="r")
