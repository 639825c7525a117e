"""Teaches a policy to stop. Demonstrations end in mid-motion, so past their end it would undo its work."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float

from ec2_jax.heads.imitation import Examples
from ec2_jax.imitation.sampling import correlation

_LEAST_CORRELATION = 0.7
_WINDOW = 8  # Steps, enough for a robot that lags to show where it was sent.
_LEAST_JOURNEY = 1.5  # In deviations. A rest near the start would keep the robot from setting off.


def with_rests(demonstrations: Sequence[Examples], share: float) -> list[Examples]:
    """Each goes on for `share` of its length at its last state, with its speeds at zero."""
    if not share or not (speeds := speed_columns(demonstrations)).any():
        return list(demonstrations)
    deviations = np.concatenate([each.inputs.proprio for each in demonstrations]).std(0) + 1e-9
    starts = np.array([each.inputs.proprio[0] for each in demonstrations])

    def rested(shown: Examples) -> Examples:
        steps, states = len(shown.actions), shown.inputs.proprio
        journey = np.linalg.norm((states[-1] - starts) / deviations, axis=1).min()
        if steps < 2 or journey < _LEAST_JOURNEY:
            return shown
        rows = np.minimum(np.arange(steps + int(share * steps)), steps - 1)
        # The grids are large, and the sampler repeats their last row itself.
        light = shown._replace(inputs=shown.inputs._replace(grid=None))
        inputs, actions, valid, messages = jax.tree.map(lambda table: table[rows], light)
        inputs.proprio[steps:] += states[-1] - states[-2]
        valid[steps:] = False
        if messages is not None:
            messages[steps:] = -1
        actions[~valid] = np.where(speeds, 0, shown.actions[-1, -1])
        return Examples(inputs._replace(grid=shown.inputs.grid), actions, np.ones_like(valid), messages)

    return list(map(rested, demonstrations))


def speed_columns(demonstrations: Sequence[Examples]) -> Bool[np.ndarray, "action"]:
    """The actions that set the speed of the state's value of the same index. A grip or a target does not."""
    return speed_gains(demonstrations, [1] * len(demonstrations)) > 0


def speed_gains(demonstrations: Sequence[Examples], strides: Sequence[int]) -> Float[np.ndarray, "action"]:
    """How much of each such action moves its value by 1 in the end, and 0 for the other actions."""
    sent = np.concatenate(
        [n * _sums(each.actions[:, 0]) for each, n in zip(demonstrations, strides, strict=True)]
    )
    states = [each.inputs.proprio for each in demonstrations]
    moves = np.concatenate([each[_WINDOW:] - each[:-_WINDOW] for each in states])
    places = np.concatenate([each[_WINDOW:] for each in states])
    gains = np.zeros(sent.shape[1], np.float32)
    for index, (action, move, place) in enumerate(zip(sent.T, moves.T, places.T, strict=False)):
        if correlation(action, move) > max(_LEAST_CORRELATION, correlation(action, place)):
            gains[index] = action.std() / move.std()
    return gains


def _sums(actions: np.ndarray) -> np.ndarray:
    totals = np.cumsum(actions, axis=0, dtype=np.float64) - actions
    return totals[_WINDOW:] - totals[:-_WINDOW]
