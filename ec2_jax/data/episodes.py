"""The episode, as every reader yields it and every stage takes it."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image


@dataclasses.dataclass(frozen=True)
class Episode:
    """One clip. Frame `t` and `proprio[t]` are what was seen before `actions[t]`."""

    id: str
    fps: float
    images: Sequence[bytes] = dataclasses.field(repr=False)  # One PNG per frame.
    instructions: list[str]
    actions: Float[np.ndarray, "time action"] | None = dataclasses.field(default=None, repr=False)
    proprio: Float[np.ndarray, "time proprio"] | None = dataclasses.field(default=None, repr=False)
    task: str = ""
    camera: str = ""
    # For simulated episodes: the versions of the scene and simulator that made them.
    simulator: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def frame(self, index: int) -> UInt8[np.ndarray, "height width 3"]:
        return np.asarray(Image.open(io.BytesIO(self.images[index])).convert("RGB"))

    @property
    def frames(self) -> UInt8[np.ndarray, "time height width 3"]:
        """Decoded on each access."""
        return np.stack([self.frame(index) for index in range(len(self))])


def encode_png(frame: UInt8[np.ndarray, "height width 3"]) -> bytes:
    """Lossless, so that a policy trains on the very pixels that it sees in a rollout."""
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png", compress_level=1)
    return buffer.getvalue()
