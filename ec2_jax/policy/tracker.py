"""The layout at every look: it follows things that move, and holds while the robot hides them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ec2_jax.models.tracking import Sightings
from ec2_jax.policy.arrays import numpy_for
from ec2_jax.policy.landmarks import REACH

# The `search` for the landmarks, and their `usual` peaks, `mean` shifts, `modes` and `weights`.
Tracker = Mapping[str, Any]
Layout = Float[np.ndarray, "layout"]

DOUBT = 0.2  # A match this much weaker than usual counts for little.
_TOLERANCES = (64, 16, 4, 4, 4, 4)  # Of a squared miss, in each round. Wide at first, to find the majority.
_AGREES = 9  # A squared miss within which a landmark supports a layout.
_QUORUM = 0.3  # The share of the landmarks that a new layout needs.
_OUTVOTED = 0.6  # The old layout stands while it has this share of the new one's support.


def follow(tracker: Tracker, seen: Sightings, before: Layout | None) -> Layout:
    """Takes one frame's sightings."""
    xp = numpy_for(seen.shifts)
    modes, weights, moves = tracker["modes"], tracker["weights"] ** 2, seen.shifts - tracker["mean"]
    belief = xp.exp(-xp.square(xp.maximum(tracker["usual"] - seen.peaks, 0) / DOUBT)) * (weights > 0)
    flat = modes.reshape(len(modes), -1)

    def misses(code: np.ndarray) -> np.ndarray:
        return xp.square(moves - (code @ flat).reshape(moves.shape)).sum(-1) * weights

    def support(code: np.ndarray) -> float:
        return belief @ (misses(code) < _AGREES) / xp.count_nonzero(weights)

    trust = 1.0
    for tolerance in _TOLERANCES:  # Least squares, in which a landmark that disagrees loses its say.
        weighted = flat * xp.repeat(weights * (belief + 1e-3) * trust, 2)
        code = xp.linalg.solve(weighted @ flat.T + xp.eye(len(modes)), weighted @ moves.ravel())
        trust = 1 / (1 + misses(code) / tolerance) ** 2
    layout = (code.clip(-REACH, REACH) * tracker["deviations"]).astype(np.float32)
    if before is None:
        return layout
    votes = support(code)
    holds = (votes < _QUORUM) | (support(before / tracker["deviations"]) > _OUTVOTED * votes)
    return xp.where(holds, before, layout)
