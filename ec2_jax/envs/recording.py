"""Records experts' episodes on every core."""

import itertools
from collections.abc import Iterator, Sequence

from ec2_jax.data.episodes import Episode
from ec2_jax.envs.pool import POOL, share_out
from ec2_jax.envs.setup import Setup, Start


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
