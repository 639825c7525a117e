"""Which parts of a Gymnasium observation are the image and the robot's state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ec2_jax.config import flatten
from ec2_jax.data.sources.columns import split_slice
from ec2_jax.data.sources.meanings import is_not_the_robots
from ec2_jax.errors import UserError

_WHOLE = "observation"  # The key of an observation that is no dictionary.
Parts = Mapping[str, np.ndarray]


def parts_of(observation: Any) -> Parts:
    """Nested keys are joined by dots."""
    tree = observation if isinstance(observation, Mapping) else {_WHOLE: observation}
    return {key: np.asarray(value) for key, value in flatten(tree).items()}


def choose_image(parts: Parts, given: str, where: str) -> str:
    images = [key for key, value in parts.items() if value.ndim == 3 and value.shape[-1] == 3]
    if given in (*images, "render") or (not given and len(images) == 1):
        return given or images[0]
    raise UserError(
        f"{where} observes {_listed(parts)}. Set environment.image (in Python, image=) to one of: "
        f"{', '.join([*images, 'render'])}."
    )


def choose_state(parts: Parts, given: Sequence[str], where: str) -> tuple[str, ...]:
    """It never guesses among several: the others may hold an object's pose, which a policy must not see."""
    vectors = [key for key, value in parts.items() if value.ndim < 3 and value.dtype.kind in "fiub"]
    own = [key for key in vectors if not is_not_the_robots(key)]
    if tuple(given) == ("none",):
        return ()
    if given and all(split_slice(name)[0] in vectors for name in given):
        return tuple(given)
    if not given and len(own) <= 1 and _WHOLE not in own:
        return tuple(own)
    raise UserError(
        f"{where} observes {_listed(parts)}. Set environment.state (in Python, state=) to the robot's own "
        f"values, from: {', '.join([*vectors, 'none'])}. A name such as key[0:2] takes a slice."
    )


def state_of(parts: Parts, names: Sequence[str]) -> np.ndarray:
    slices = [parts[key].ravel()[start:stop] for key, start, stop in map(split_slice, names)]
    return np.concatenate([np.zeros(0), *slices], dtype=np.float32)


def _listed(parts: Parts) -> str:
    return ", ".join(f"{key} {list(value.shape)}" for key, value in parts.items())
