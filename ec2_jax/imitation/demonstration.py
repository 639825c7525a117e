"""One demonstration, or one video, as a policy is fitted on it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from ec2_jax.data.video import spanning_indices
from ec2_jax.policy.model import Model

Film = Callable[[], Iterable[np.ndarray]]  # Decodes one camera's frames.

_FRAME_TABLES = ("features", "proprio", "other_features", "layouts", "grids", "messages")


@dataclasses.dataclass(frozen=True)
class Demonstration:
    """Until a video has been labelled, its state and actions have no columns."""

    task: str  # Demonstrations of one task can instruct each other.
    sentences: list[str]
    films: Sequence[Film]  # The main camera's first.
    features: Float[np.ndarray, "time feature"]
    proprio: Float[np.ndarray, "time proprio"]
    actions: Float[np.ndarray, "step action"]
    other_features: Sequence[Float[np.ndarray, "time feature"]] = ()  # From further cameras.
    layouts: Float[np.ndarray, "time layout"] | None = None  # Once it has been watched.
    grids: Float[np.ndarray, "time camera cell channel"] | None = None  # For keypoints. They stay on disk.
    messages: Int[np.ndarray, "time symbol"] | None = None  # A video's, in the language of motion.
    stride: int = 1  # Actions for each frame.

    def as_video(self, model: Model) -> Float[np.ndarray, "time latent"]:
        return model.latents(self.features[spanning_indices(len(self.features), model.config.clip_frames)])

    def cut(self, frames: slice) -> "Demonstration":
        first, stop, _ = frames.indices(len(self.features))
        films = [functools.partial(_part, film, first, stop) for film in self.films]
        tables = jax.tree.map(
            lambda table: table[frames], {name: getattr(self, name) for name in _FRAME_TABLES}
        )
        actions = self.actions[first * self.stride : stop * self.stride]
        return dataclasses.replace(self, films=films, actions=actions, **tables)


def _part(film: Film, first: int, stop: int) -> Iterator[np.ndarray]:
    return itertools.islice(film(), first, stop)
