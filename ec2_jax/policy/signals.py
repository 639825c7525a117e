"""What the demonstrations show of a robot's signals, and how a policy reads and writes them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ec2_jax.errors import UserError
from ec2_jax.policy import angles
from ec2_jax.policy.arrays import numpy_for

# `state` and `action` each hold the arrays of `Angles`, and each column's demonstrated `low` and `high`.
Signals = Mapping[str, Any]
Table = Float[np.ndarray, "time column"]
Columns = Bool[np.ndarray, "column"]

_LOG = logging.getLogger(__name__)
_MOST_TICKS = 8  # A column whose range is this few of its own steps is coarse.
_MOST_JITTERS = 20  # One whose range is this few of its usual changes in a step is noisy.
_NARROW = 0.01  # Of the widest column's range.
_TINY = 0.02  # Of a column's own size.
_SMALL = 0.1  # Of its own size, or of the widest column's range.
_REACH = 3  # In sizes, beyond the range. Units differ by 25 times (inches), 57 (degrees) or more.
_SHRUNK = 10  # Times smaller than any demonstrated state.


def fit_signals(
    states: Sequence[Table], actions: Sequence[Table], tasks: Sequence[str], unwrap: bool
) -> Signals:
    state, action = _columns(states, unwrap, is_state=True), _columns(actions, unwrap, is_state=False)
    action["either_end"] = unwrap & np.array(list(map(angles.is_either_end, np.concatenate(actions).T)), bool)
    state["least"] = np.abs(np.concatenate(states)).max(1, initial=0).min()
    state |= _bounds([angles.unwrapped(each, state) for each in states], tasks)
    for name, columns in (("state", state), ("action", action)):
        if columns["period"].any():
            _LOG.info("Angles that wrap: %s %s.", name, np.flatnonzero(columns["period"]).tolist())
    return {"state": state, "action": action}


def _columns(episodes: Sequence[Table], unwrap: bool, is_state: bool) -> dict[str, Any]:
    values = np.concatenate(episodes)
    found = {name: each * unwrap for name, each in angles.fit_angles(episodes, is_state).items()}
    return {**found, "low": values.min(0), "high": values.max(0)}


def _bounds(episodes: Sequence[Table], tasks: Sequence[str]) -> dict[str, np.ndarray]:
    """The `floor` and `ceiling` of what the head is shown.

    Standardising magnifies a column by how little it varied, so a still one is held at its usual value.
    """
    values = np.concatenate(episodes)
    low, high, usual = values.min(0), values.max(0), np.median(values, axis=0)
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    coarse = high - low <= _MOST_TICKS * gaps.min(0, where=gaps > 0, initial=np.inf)
    narrow = high - low <= _NARROW * (high - low).max(initial=0)
    # A new start may lie beyond the demonstrations'. Beyond a gripper's two values there is only noise.
    margin = np.where(coarse | narrow, 0, high - low)
    still = _still(episodes, tasks, coarse, narrow)
    return {"floor": np.where(still, usual, low - margin), "ceiling": np.where(still, usual, high + margin)}


def _still(episodes: Sequence[Table], tasks: Sequence[str], coarse: Columns, narrow: Columns) -> Columns:
    """The columns that hold nothing but an encoder's flicker or a sensor's noise, whatever their unit."""
    values = np.concatenate(episodes)
    ranges, sizes = np.ptp(values, axis=0), np.abs(values).max(0)
    steps, bends = (np.array([_mean_square_difference(each, order) for each in episodes]) for order in (1, 2))
    # Motion lasts or is smooth, and a task's demonstrations share it. That keeps a gripper among millimetres.
    moving = (np.array([each.var(0, np.float64) for each in episodes]) > 2 * steps) | (bends < steps)
    moves = np.any([moving[np.equal(tasks, task)].mean(0) >= 0.5 for task in set(tasks)], axis=0)
    noisy = ranges <= _MOST_JITTERS * usual_change(episodes, 1)
    tiny, small = ranges <= _TINY * sizes, ranges <= _SMALL * np.maximum(sizes, ranges.max(initial=0))
    return (tiny & (coarse | narrow | ~moves)) | (small & (coarse | noisy) & ~moves)


def usual_change(episodes: Sequence[Table], order: int) -> Float[np.ndarray, "column"]:
    """The median size of the differences of that order."""
    changes = np.concatenate([np.abs(np.diff(each, order, axis=0)) for each in episodes])
    return np.median(changes, axis=0) if len(changes) else np.zeros(changes.shape[1])


def _mean_square_difference(episode: Table, order: int) -> Float[np.ndarray, "column"]:
    return np.square(np.diff(episode, order, axis=0)).sum(0) / max(len(episode) - order, 1)


def bounded(
    proprio: Float[np.ndarray, "batch proprio"], signals: Signals
) -> Float[np.ndarray, "batch proprio"]:
    """An unwrapped state as the head gets it."""
    return proprio.clip(signals["state"]["floor"], signals["state"]["ceiling"])


def commands(
    actions: Float[np.ndarray, "*batch action"], signals: Signals
) -> Float[np.ndarray, "*batch action"]:
    """A head's actions as the robot takes them."""
    action, xp = signals["action"], numpy_for(actions)
    ends = xp.where(2 * actions > action["low"] + action["high"], action["high"], action["low"])
    return xp.where(action["either_end"], ends, angles.wrapped(actions, action))


class StateRange:
    """Refuses a state that no slip of the robot would explain, as one in another unit."""

    def __init__(self, low: np.ndarray, high: np.ndarray, least: float, still: np.ndarray) -> None:
        """`least` is the smallest that a demonstrated state's largest value was."""
        self._low, self._high, self._least = low, high, least
        sizes = np.maximum(np.abs(low), np.abs(high))
        # An axis that barely moved may move as far as the others. A still one's unit is anyone's guess.
        typical = np.median(sizes[~still]) if not still.all() else 0
        floors = np.where(still, sizes.max(initial=1), typical)
        reach = _REACH * np.max([2 * (high - low), sizes, floors], axis=0)
        self._lowest, self._highest = low - reach, high + reach

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> "StateRange":
        """For a head that reads the state."""
        if "signals" in variables:
            state = variables["signals"]["state"]
            return cls(state["low"], state["high"], state["least"], state["floor"] == state["ceiling"])
        # Formats 1 to 3 hold no range. Two deviations either way come close to it.
        moments = variables["constants"]["proprio"]
        spread = 2 * np.sqrt(moments["variance"])
        return cls(moments["mean"] - spread, moments["mean"] + spread, 0, spread == 0)

    def check(self, proprio: Float[np.ndarray, "proprio"]) -> None:
        far = (proprio < self._lowest) | (proprio > self._highest)
        # In a larger unit, such as metres for millimetres, every value is tiny. Zero is zero in any unit.
        # One value alone, such as a gripper's, may well come near it.
        if len(proprio) > 1 and 0 < _SHRUNK * np.abs(proprio).max() < self._least:
            far = np.maximum(self._low - proprio, proprio - self._high).clip(0)
        if far.any():
            index = far.argmax()
            raise UserError(
                f"proprio[{index}] is {proprio[index]:g}, far outside the demonstrations' range of "
                f"{self._low[index]:g} to {self._high[index]:g}. Pass the state in their units and order."
            )
