"""Frames from arrays and video files, and back to video."""

import io
import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from ec2_jax.data.decoding import decode_video
from ec2_jax.errors import NonFiniteError, UserError
from ec2_jax.storage import files

Video = np.ndarray | Sequence[np.ndarray] | files.PathLike


def as_frame(image: Any) -> UInt8[np.ndarray, "height width 3"]:
    """Accepts RGB as integers in 0-255 or floats in 0-1."""
    image = np.asarray(image)
    if image.ndim != 3 or image.shape[-1] != 3 or not image.size:
        raise UserError(f"A frame must be RGB with shape [height, width, 3], not {list(image.shape)}.")
    if image.dtype == np.uint8:
        return image
    if not np.isfinite(image).all():
        raise NonFiniteError("A frame holds NaN or infinite values.")
    pixels = np.rint(image.astype(np.float32) * (255 if image.dtype.kind == "f" else 1))
    if pixels.min() < 0 or pixels.max() > 255:
        raise UserError(
            f"A {image.dtype} frame spans {image.min():g} to {image.max():g}. "
            "Pass integers in 0-255 or floats in 0-1."
        )
    return pixels.astype(np.uint8)


def fit_frame(
    frame: UInt8[np.ndarray, "height width 3"], size: int, crop: float
) -> UInt8[np.ndarray, "size size 3"]:
    """Keeps the central `crop` of each side and scales it to a square."""
    height, width = frame.shape[:2]
    if crop == 1 and height == width == size:
        return frame
    left, top = width * (1 - crop) / 2, height * (1 - crop) / 2
    box = (left, top, width - left, height - top)
    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling.BILINEAR, box))


def shrink(frame: UInt8[np.ndarray, "height width 3"], side: int) -> UInt8[np.ndarray, "rows columns 3"]:
    """Scales a frame down, keeping its proportions, until its shorter side is at most `side`."""
    height, width = frame.shape[:2]
    if (scale := side / min(height, width)) >= 1:
        return frame
    size = round(width * scale), round(height * scale)
    return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))


def spanning_indices(length: Any, count: int) -> Int[np.ndarray, "*clips count"]:
    """Evenly spaced frames from a clip's first to its last."""
    return np.rint(np.linspace(0, np.asarray(length) - 1, count, axis=-1)).astype(int)


def spanning_frames(video: Video, count: int) -> list[UInt8[np.ndarray, "height width 3"]]:
    """`count` upright frames that span a video, given as frames or as a file's path."""
    if isinstance(video, str | os.PathLike):
        return _spanning_file_frames(Path(video).expanduser(), count)
    if not isinstance(video, Sequence) and (video := np.asarray(video)).ndim != 4:
        raise UserError(f"A video must have shape [time, height, width, 3], not {list(video.shape)}.")
    _check_length(len(video), "The video")
    return [as_frame(video[index]) for index in spanning_indices(len(video), count)]


def _spanning_file_frames(path: Path, count: int) -> list[np.ndarray]:
    # Two passes keep only the chosen frames in memory; a header's frame count can be missing.
    length = sum(1 for _ in decode_video(path))
    _check_length(length, str(path))
    wanted = spanning_indices(length, count)
    frames = {index: frame for index, frame in enumerate(decode_video(path)) if index in wanted}
    return [frames[index] for index in wanted]


def _check_length(length: int, name: str) -> None:
    if length < 2:
        raise UserError(f"{name} has {length} frame(s), and so shows no motion. Give it at least 2.")


def encode_mp4(frames: Sequence[np.ndarray] | np.ndarray, fps: float) -> bytes:
    """H.264 that any browser plays."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", rate=Fraction(fps).limit_denominator(1001), options={"crf": "18"}
        )
        # yuv420p needs even sides.
        stream.cctx.height, stream.cctx.width = (side + side % 2 for side in frames[0].shape[:2])
        stream.cctx.pix_fmt = "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()
