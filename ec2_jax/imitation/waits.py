"""The wait before an operator sets off. A policy has no clock, so one that imitates it waits for ever."""

from collections.abc import Sequence

import numpy as np

from ec2_jax.policy.signals import Table, usual_change

_LEAST_STEPS = 5  # A robot may take nearly this long to show a command.
# Shares of a column's range.
_AWAY = 0.05
_AT_REST = 0.005
_BACK_HOME = 0.1
_ROUGH = 0.1
_NOISES = 10  # A column is away only beyond this many times its noise, too.


def active_steps(episodes: Sequence[Table]) -> list[slice]:
    """Each episode from its first motion on. A row holds a step's action and the state that followed.

    Later pauses stay. So does a rest at the end, unless it is back at the start, where it too would
    teach the policy not to leave.
    """
    ranges = np.ptp(np.concatenate(episodes), axis=0)
    noise = _NOISES * usual_change(episodes, 2)
    if 2 * (noise > _ROUGH * ranges).sum() >= (ranges > 0).sum():
        # A few rough columns are sensors' noise. Where most are, as at a low rate, that is the motion.
        noise = np.minimum(noise, _ROUGH * ranges)
    away, at_rest = _AWAY * ranges + noise, _AT_REST * ranges

    def active(episode: Table) -> slice:
        first = _wait(episode, away, at_rest)
        is_home = (np.abs(episode[-1] - episode[0]) <= _BACK_HOME * ranges + noise).all()
        last = _wait(episode[::-1], away, at_rest) if is_home else 0
        # The action that brings the robot home is the first of the rest, and stays.
        return slice(first, len(episode) - last + 1 if last else None)

    return list(map(active, episodes))


def _wait(episode: Table, away: np.ndarray, at_rest: np.ndarray) -> int:
    """Finds the first clear departure, and goes back to where it began. It is 0 if nothing ever moves."""
    moves = episode - np.median(episode[:3], axis=0)
    gone = np.abs(moves) > away
    departure = int(gone.any(1).argmax())
    leaving = (moves * np.sign(moves[departure]))[:, gone[departure]]
    for step in range(departure - 1, _LEAST_STEPS - 2, -1):
        if (leaving[step] <= np.median(leaving[: step + 1], axis=0) + at_rest[gone[departure]]).all():
            return step + 1
    return 0
