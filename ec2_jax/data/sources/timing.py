"""Which frame of a video goes with each row of a table."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from jaxtyping import Float

from ec2_jax.data import decoding
from ec2_jax.data.episodes import Frame
from ec2_jax.errors import UserError
from ec2_jax.storage import files


class Header(NamedTuple):
    frames: int  # 0 if the file does not say.
    rate: float
    is_steady: bool  # Every frame lasts as long.


def header(path: Path) -> Header:
    return _header(path, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=16)  # Hundreds of episodes may share a file.
def _header(path: Path, changed: int) -> Header:
    # Only these containers, as in `decoding`, and no look at the frames.
    options = {"format_whitelist": "mov,matroska,avi", "max_pixels": "1"}
    with files.reading(path), path.open("rb") as file, av.open(file, "r", options=options) as container:
        stream = container.streams.video[0]
        rate = stream.guessed_rate or stream.average_rate or 0
        return Header(stream.frames, float(rate), rate == stream.average_rate)


def clock_rate(timestamps: Float[np.ndarray, "time"]) -> float | None:
    """Rows a second, if these are rising times in seconds."""
    steps = np.diff(timestamps.astype(np.float64).ravel())
    # Steps of 1 or more are counts or milliseconds.
    if not len(steps) or not 1e-3 <= (usual := float(np.sort(steps)[len(steps) // 2])) < 1:
        return None
    return round(1 / float(steps[np.abs(steps - usual) <= usual / 2].mean()), 2)


def paired_frames(
    path: Path, start: float, timestamps: Float[np.ndarray, "time"], place: tuple[int, int]
) -> Iterator[Frame]:
    """A frame for each of an episode's rows.

    The index says that the episode begins `start` seconds in. `place` is how many rows come before
    its own in this video, and how many the video has in all.
    """
    frames, rate, is_steady = header(path)
    rows, tolerance = len(timestamps), 0.5 / rate + 1e-6
    if place[1] == frames:  # A frame for each row, whatever clock stamped them.
        if rows == frames:
            return decoding.decode_video(path)
        # An offset beyond the end was written for another video, and is left to fail.
        if is_steady and round(start * rate) + rows <= frames:
            start = place[0] / rate
        return decoding.decode_moments(path, start + np.arange(rows) / rate, tolerance)
    ticks = timestamps * rate
    rising = bool((np.diff(timestamps) > 0).all())
    on_frames = np.abs(ticks - np.rint(ticks)).max() < 0.1
    in_real_time = place[1] == rows and abs(ticks[-1] + 1 - frames) <= 1.5 < abs(rows - frames)
    if not rising or not (on_frames or in_real_time or not frames):
        raise UserError(
            f"{path} has {frames} frames at {rate:g} a second. That is not one for each row, and the "
            "rows' timestamps do not fall on them, so rows and frames cannot be paired. Trim them to match."
        )
    return decoding.decode_moments(path, start + timestamps, tolerance)
