"""One demonstration, as a policy is fitted on it."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Float

from ec2_jax.data.video import spanning_indices
from ec2_jax.policy.model import Model

Film = Callable[[], Iterable[np.ndarray]]  # Decodes one camera's frames.

_TABLES = ("features", "proprio", "actions", "other_features", "layouts", "grids")


@dataclasses.dataclass(frozen=True)
class Demonstration:
    task: str  # Demonstrations of one task can instruct each other.
    sentences: list[str]
    films: Sequence[Film]  # The main camera's first. `cut` leaves them whole.
    features: Float[np.ndarray, "time feature"]
    proprio: Float[np.ndarray, "time proprio"]
    actions: Float[np.ndarray, "time action"]
    other_features: Sequence[Float[np.ndarray, "time feature"]] = ()  # From further cameras.
    # Once it has been watched.
    layouts: Float[np.ndarray, "time layout"] | None = None
    grids: Float[np.ndarray, "time camera cell channel"] | None = None

    def as_video(self, model: Model) -> Float[np.ndarray, "time latent"]:
        return model.latents(self.features[spanning_indices(len(self.features), model.config.clip_frames)])

    def cut(self, steps: slice) -> "Demonstration":
        tables = {name: getattr(self, name) for name in _TABLES}
        return dataclasses.replace(self, **jax.tree.map(lambda table: table[steps], tables))
