"""How an episode's solved steps become its outcome."""

import numpy as np
from jaxtyping import Bool

from ec2_jax.config import Rule

_STEPS_NEEDED = {"any": 1, "held": 6}


def succeeded(solved: Bool[np.ndarray, "*batch time"], rule: Rule) -> Bool[np.ndarray, "*batch"]:
    """Steps not yet taken count as unsolved, so an episode may stop as soon as this is true."""
    return solved[..., -1] if rule == "last" else solved.sum(-1) >= _STEPS_NEEDED[rule]
