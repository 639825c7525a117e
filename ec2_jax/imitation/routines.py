"""Whether a task's demonstrations repeat one routine, as the head for few demonstrations assumes."""

import collections
from collections.abc import Sequence

import numpy as np

from ec2_jax.data.video import spanning_indices
from ec2_jax.imitation.encoding import Entry

_STAGES = 32
_MOST_UNEXPLAINED = 0.75  # The scripted experts leave about half or less, and PushT's people all of it.


def routine_tasks(demonstrations: Sequence[Entry]) -> set[str]:
    actions = collections.defaultdict(list)
    for each in demonstrations:
        actions[each.task].append(np.asarray(each.episode.actions))
    return {task for task, episodes in actions.items() if len(episodes) > 1 and _follow_a_routine(episodes)}


def _follow_a_routine(episodes: Sequence[np.ndarray]) -> bool:
    """Whether how far an episode has got explains much of its actions."""
    aligned = np.array([each[spanning_indices(len(each), _STAGES)] for each in episodes], np.float64)
    aligned = aligned[..., np.ptp(aligned, (0, 1)) > 0]
    unexplained = aligned.var(0, ddof=1).mean(0) / aligned.var((0, 1))
    # A third of the columns will do, because an idle arm's are only noise.
    return bool(unexplained.size and np.quantile(unexplained, 1 / 3) < _MOST_UNEXPLAINED)
