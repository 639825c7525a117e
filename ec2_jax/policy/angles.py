"""Angles that wrap, as from 179° to -179°. A head sees them unwrapped, or it would average the two to 0."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from ec2_jax.policy.arrays import numpy_for

# For each column: its `period`, which is 0 unless it wraps; the `start` of the interval that it is
# logged in; and the `centre` around which an episode's first value is placed.
Angles = Mapping[str, Float[np.ndarray, "column"]]

_PERIODS = (360.0, 2 * np.pi)
# Shares of a period.
_SEAM = 0.02  # This near to an end of its interval, an angle is at the seam.
_FASTEST = 1 / 8  # In a step. What usually moves faster cannot be told from what jumps.


def fit_angles(episodes: Sequence[Float[np.ndarray, "time column"]], is_state: bool) -> Angles:
    fitted = np.zeros((3, episodes[0].shape[1]), np.float32)
    for index in range(fitted.shape[1]):
        column = [each[:, index].astype(np.float64) for each in episodes]
        values = np.concatenate(column)
        for period in _PERIODS:
            # A state may first cross the seam in use. An action stays within what was demonstrated.
            if _wraps(column, period) or (is_state and _nears_seam(values, period)):
                start = 0 if values.min() >= -_SEAM * period else -period / 2
                fitted[:, index] = period, start, _centre(np.array([each[0] for each in column]), period)
    return dict(zip(("period", "start", "centre"), fitted, strict=True))


def _wraps(column: Sequence[np.ndarray], period: float) -> bool:
    """Whether the values are continuous on a circle, and not on a line."""
    values, steps = np.concatenate(column), np.concatenate([np.diff(each) for each in column])
    slack = _SEAM * period
    # Two values could as well be a gripper's. `is_either_end` has what is right for both.
    if len(np.unique(values)) < 3 or not len(steps) or np.abs(values).max() > period + slack:
        return False
    turns, crossings = np.abs(_signed(steps, period)), np.abs(steps) > period / 2
    logged = values.min() >= -slack or np.abs(values).max() <= period / 2 + slack
    # The difference of two wrapped angles, as a relative action is, now and then has a whole turn in it.
    relative = np.abs(_signed(values, period)).max() < _FASTEST * period
    if not (logged or relative) or np.quantile(turns, 0.95) > _FASTEST * period:
        return False
    if crossings.any():
        ordinary = np.quantile(turns[~crossings], 0.95) if not crossings.all() else 0
        return bool(np.median(turns[crossings]) <= slack + 2 * ordinary)
    # No episode crosses the seam, but some may keep to one side of it and some to the other.
    return bool(np.ptp(values) >= period - slack and np.diff(np.sort(values)).max() > period / 2)


def _nears_seam(values: np.ndarray, period: float) -> bool:
    return bool(abs(np.abs(values).max() / period - 0.5) <= _SEAM and np.ptp(values) < period / 4)


def is_either_end(values: Float[np.ndarray, "step"]) -> bool:
    """Whether a column has two values, a turn apart. Angle or gripper, what lies between them is wrong."""
    levels = np.unique(values)
    return len(levels) == 2 and any(abs(np.ptp(levels) / period - 1) <= _SEAM for period in _PERIODS)


def _centre(angles: np.ndarray, period: float) -> float:
    """Opposite the widest gap between them."""
    ordered = np.sort(_signed(angles, period))
    gaps = np.diff(ordered, append=ordered[0] + period)
    return float(_signed(ordered[gaps.argmax()] + (gaps.max() + period) / 2, period))


def _signed(values: np.ndarray, period: float) -> np.ndarray:
    return (values + period / 2) % period - period / 2


def _turns(distances: np.ndarray, angles: Angles) -> np.ndarray:
    """In periods, and 0 in the columns that do not wrap."""
    return distances / numpy_for(distances).where(angles["period"], angles["period"], np.inf)


def nearest_to(
    previous: Float[np.ndarray, "*batch column"], values: Float[np.ndarray, "*batch column"], angles: Angles
) -> Float[np.ndarray, "*batch column"]:
    """The same angles, in the turn that is nearest to `previous`."""
    return values - angles["period"] * numpy_for(values).rint(_turns(values - previous, angles))


def unwrapped(episode: Float[np.ndarray, "time column"], angles: Angles) -> Float[np.ndarray, "time column"]:
    steps = np.diff(episode, axis=0, prepend=angles["centre"][None])
    return episode - angles["period"] * np.rint(_turns(steps, angles)).cumsum(0)


def wrapped(values: Float[np.ndarray, "*batch column"], angles: Angles) -> Float[np.ndarray, "*batch column"]:
    """Back in the interval that the demonstrations were logged in."""
    return values - angles["period"] * numpy_for(values).floor(_turns(values - angles["start"], angles))
