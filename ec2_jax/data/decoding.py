"""Upright RGB frames from video files, whole or not at all."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float

from ec2_jax.data import limits
from ec2_jax.data.episodes import Frame
from ec2_jax.errors import UserError
from ec2_jax.storage import files

# No playlists, which name other files and addresses for FFmpeg to open.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,gif,ogg,asf,flv,mxf"}
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders: unknown, and progressive.


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[av.VideoStream]:
    # FFmpeg decodes frames to open a file, and a later frame may be larger than the header says.
    capped = {"max_pixels": str(limits.FRAME_SIDE**2)}
    # An open file, because FFmpeg would take a name with a colon for a URL.
    with (
        files.reading(path),
        path.open("rb") as file,
        av.open(file, "r", options=capped, container_options=_CONTAINERS) as container,
    ):
        if not container.streams.video:
            raise UserError(f"{path} has no video stream. Remove it from the dataset.")
        stream = container.streams.video[0]
        limits.check_frame_size((stream.cctx.height, stream.cctx.width), path)
        stream.cctx.options = dict(capped)
        stream.cctx.thread_count = 1  # Episodes are what is spread over the cores.
        yield stream


def frame_rate(path: Path) -> float | None:
    """The mean rate, found without decoding. That is also enough to refuse a video that is too large."""
    with _opened(path) as stream:
        rate = float(stream.average_rate or stream.guessed_rate or 0)
        # Most headers state the rate that the camera was asked for, and not the one that it kept.
        if len(times := _frame_times(stream, path)) > 1:
            periods, seconds = len(times) - 1, max(times) - min(times)
            if seconds and abs(seconds * rate - periods) > 0.5:  # More than the timestamps' rounding.
                rate = periods / seconds
        else:
            limits.check_clip_length(round(_stated_seconds(stream) * rate), path)
        return round(rate, 3) or None


def _frame_times(stream: av.VideoStream, path: Path) -> list[float]:
    """In seconds, or none if the file does not give every frame a time."""
    container, times = stream.container.format.name, list[float]()
    # An interlaced packet may be half a frame, and MPEG files time only some. Both have a fixed rate.
    if stream.cctx.field_order not in _PROGRESSIVE or container in ("mpeg", "mpegvideo"):
        return []
    for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
        if packet.size and not packet.is_discard:
            if (ticks := packet.dts if container == "avi" else packet.pts) is None:  # AVI stores no pts.
                return []
            times.append(float(ticks * packet.time_base))
            limits.check_clip_length(len(times), path)
    return times


def decode_video(path: Path) -> Iterator[Frame]:
    with _opened(path) as stream:
        period = 1 / float(stream.guessed_rate or 1)
        first, end, count = None, 0.0, 0
        for count, frame in enumerate(_frames(stream, path), start=1):
            time = count * period if frame.time is None else frame.time
            first = time if first is None else first
            end = max(end, time - first + max(period, float(frame.duration * (frame.time_base or 0))))
            yield _upright(frame)
        if end < _stated_seconds(stream) - 1.5 * period or not count:
            raise UserError(
                f"{path} is truncated: it ends after {end:.2f} of {_stated_seconds(stream):.2f} seconds. "
                "Copy it again, or remove it."
            )


def decode_moments(path: Path, times: Float[np.ndarray, "time"], tolerance: float) -> Iterator[Frame]:
    """The frames at rising times, in seconds, of a video that may hold many episodes."""
    with _opened(path) as stream:
        assert stream.time_base
        stream.container.seek(max(0, int((times[0] - tolerance) / stream.time_base)), stream=stream)  # type: ignore[attr-defined]
        frames, frame = _frames(stream, path), None
        for time in times.tolist():
            if frame is None or frame.time < time - tolerance:
                frame = next((each for each in frames if each.time >= time - tolerance), None)
            if frame is None or frame.time > time + tolerance:
                raise UserError(
                    f"{path} has no frame at {time:.3f} seconds. It is truncated, or not the video that "
                    "the dataset's metadata describes. Copy or download it again."
                )
            yield _upright(frame)


def _frames(stream: av.VideoStream, path: Path) -> Iterator[av.VideoFrame]:
    for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
        try:
            frames = stream.decode(packet)
        except av.ArgumentError:  # All that FFmpeg says of a frame beyond `max_pixels`.
            raise UserError(
                f"{path} has a frame that is damaged, or larger than {limits.FRAME_SIDE} pixels a side. "
                "Copy it again, or scale it down."
            ) from None
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise UserError(f"{path} is truncated or damaged. Copy it again, or remove it.")
        yield from frames


def _stated_seconds(stream: av.VideoStream) -> float:
    """The video's length by its header, or 0 if that has none."""
    if stream.container.format.name == "avi":  # FFmpeg scales its duration to the bytes that are left.
        return float(stream.frames / (stream.average_rate or 1))
    if stream.container.format.name == "asf" and len(stream.container.streams) > 1:
        return 0  # Each stream is given the length of the longest, which may be the sound.
    if stream.duration:
        return float(stream.duration * (stream.time_base or 0))
    hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "0:0:0").split(":"))  # Matroska.
    return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * (stream.time_base or 0))


def _upright(frame: av.VideoFrame) -> Frame:
    return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
