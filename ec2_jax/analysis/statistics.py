"""Intervals and tests."""

import math

import numpy as np
from jaxtyping import Float

_Z = 1.959964  # 95%, two-sided.
_RESAMPLES = 5000


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's score interval, which stays honest at 0 and 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - spread if successes else 0.0), (centre + spread if successes < trials else 1.0)


def paired_p_value(one: np.ndarray, other: np.ndarray) -> float:
    """Of a two-sided paired t-test. Samples that never differ give 1."""
    from scipy import stats  # Not at the top: it takes half a second, and few commands need it.

    return float(stats.ttest_rel(one, other).pvalue) if np.any(one != other) else 1.0


def stratified_interval(scores: Float[np.ndarray, "stratum run"]) -> tuple[float, float]:
    """The 95% percentile bootstrap of the mean, redrawing the runs within each stratum.

    It draws one run fewer than there are. Drawing three of three would lose a third of the variance.
    """
    strata, runs = scores.shape
    draws = np.random.default_rng(0).integers(runs, size=(_RESAMPLES, strata, runs - 1))
    low, high = np.quantile(np.take_along_axis(scores[None], draws, 2).mean((1, 2)), [0.025, 0.975])
    return float(low), float(high)
