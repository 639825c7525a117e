"""The episode, as every reader yields it and every stage takes it."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, JpegImagePlugin, PngImagePlugin

from ec2_jax.data import limits

Frame = UInt8[np.ndarray, "height width 3"]
# One camera's frames: a PNG each, or a function that decodes them from a user's file.
Film = Sequence[bytes] | Callable[[], Iterable[Frame]]


@dataclasses.dataclass(frozen=True)
class Episode:
    """One clip. Frame `t` and `proprio[t]` are what was seen before `actions[t]`."""

    id: str
    fps: float | None  # None if the source does not say.
    images: Film = dataclasses.field(repr=False)
    instructions: list[str]
    actions: Float[np.ndarray, "time action"] | None = dataclasses.field(default=None, repr=False)
    proprio: Float[np.ndarray, "time proprio"] | None = dataclasses.field(default=None, repr=False)
    task: str = ""
    camera: str = ""
    # For simulated episodes: the versions of the scene and simulator that made them.
    simulator: dict[str, Any] = dataclasses.field(default_factory=dict)
    other_cameras: Mapping[str, Film] = dataclasses.field(default_factory=dict, repr=False)
    # The frame shape of each camera that `prepare` scaled down. A policy is shown frames of that shape.
    native_shapes: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return sum(1 for _ in self.images()) if callable(self.images) else len(self.images)

    @property
    def films(self) -> dict[str, Film]:
        """By camera, the main one first."""
        return {self.camera: self.images, **self.other_cameras}

    @property
    def cameras(self) -> list[str]:
        return list(self.films)

    def view(self, camera: str) -> "Episode":
        """The episode as one of its cameras saw it."""
        return dataclasses.replace(self, camera=camera, images=self.films[camera], other_cameras={})

    def stream(self) -> Iterator[Frame]:
        return iter(self.images()) if callable(self.images) else map(decode_image, self.images)

    def frame(self, index: int) -> Frame:
        if callable(self.images):
            return next(itertools.islice(self.stream(), index if index >= 0 else len(self) + index, None))
        return decode_image(self.images[index])

    @property
    def frames(self) -> UInt8[np.ndarray, "time height width 3"]:
        """Decoded on each access."""
        return np.stack(list(self.stream()))


def decode_image(content: bytes) -> Frame:
    # These read only the header. `Image.open` would warn or fail by a size limit of its own.
    reader = JpegImagePlugin.JpegImageFile if content[:2] == b"\xff\xd8" else PngImagePlugin.PngImageFile
    image = reader(io.BytesIO(content))
    limits.check_frame_size((image.height, image.width), "An image")
    return np.asarray(image.convert("RGB"))


def encode_png(frame: Frame) -> bytes:
    """Lossless, so that a policy trains on the very pixels that it sees in a rollout."""
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png", compress_level=1)
    return buffer.getvalue()
