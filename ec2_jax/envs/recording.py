"""Experts' episodes, recorded on every core and then read from the cache."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ec2_jax.config import CorpusConfig, DemonstrationConfig
from ec2_jax.data.episodes import Episode
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.envs.metaworld.tasks import METAWORLD
from ec2_jax.envs.pool import POOL, renderer, share_out
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.tasks import CORPUS_TASKS, TASKS
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage.cache import cached

_INSTRUCTION_VIDEOS = 5
_VIDEO_RATE = 20  # Frames a second, roughly.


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


def videos(task: str, config: DemonstrationConfig, seed: int, workers: int, indices: range) -> Dataset:
    """The demonstrations with these indices as a camera would film them: with no action and no state."""
    jobs = _jobs(task, config, Purpose.DEMONSTRATION, seed, indices.stop)[indices.start :]
    stride = max(1, round(TASKS[task].suite.control_rate / _VIDEO_RATE))
    return _recording(f"{task} videos", jobs, stride, workers, frames_only=True)


def instruction_videos(task: str, config: DemonstrationConfig, seed: int, workers: int) -> Dataset:
    """Further episodes, which no policy is fitted on."""
    jobs = _jobs(task, config, Purpose.INSTRUCTION, seed, _INSTRUCTION_VIDEOS)
    return _recording(f"{task} instructions", jobs, TASKS[task].suite.film_stride, workers)


def _jobs(
    task: str, config: DemonstrationConfig, purpose: Purpose, seed: int, count: int
) -> list[tuple[Setup, Start]]:
    setup = Setup(task, config.camera, config.image_size, config.starts_from)
    return [(setup, Start(purpose, seed, index)) for index in range(count)]


def _recording(
    name: str, jobs: Sequence[tuple[Setup, Start]], stride: int, workers: int, frames_only: bool = False
) -> Dataset:
    def record(path: Path, jobs: Sequence[tuple[Setup, Start]], stride: int, frames_only: bool) -> None:
        episodes = record_episodes(jobs, stride, workers)
        if frames_only:
            episodes = (dataclasses.replace(each, actions=None, proprio=None) for each in episodes)
        write_dataset(path, progress_bar(f"Recording {name}", len(jobs), episodes))

    return Dataset(cached("recordings", record, jobs, stride, frames_only, given=renderer()))


def record_episodes(jobs: Sequence[tuple[Setup, Start]], stride: int, workers: int) -> Iterator[Episode]:
    """One successful episode per job, in order. The worker count changes nothing."""
    # A call stays within one task, so that few workers compile each scene, and lasts a few seconds.
    size = 1 if stride == 1 else 20
    calls = []
    for _, group in itertools.groupby(jobs, lambda job: job[0].task):
        same_task = list(group)
        calls += [(same_task[first : first + size], stride) for first in range(0, len(same_task), size)]
    for episodes in share_out(POOL.workers(workers, len(calls)), "record", calls):
        yield from episodes
