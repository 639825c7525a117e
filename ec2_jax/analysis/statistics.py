"""Intervals."""

import math

_Z = 1.959964  # 95%, two-sided.


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's score interval, which stays honest at 0 and 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - spread if successes else 0.0), (centre + spread if successes < trials else 1.0)
