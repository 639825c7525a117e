"""The largest input that is accepted. Anything beyond is refused, never cut short."""

from collections.abc import Sequence

from ec2_jax.errors import UserError

FRAME_SIDE = 8192
CLIP_FRAMES = 30_000
STORED_BYTES = 2_000_000_000  # Of one episode's PNGs: a protocol buffer holds no more.
SENTENCE_TOKENS = 128


def check_frame_size(shape: Sequence[int], name: object) -> None:
    if max(shape[:2]) > FRAME_SIDE:
        raise UserError(
            f"{name} is {shape[1]} by {shape[0]} pixels. The limit is {FRAME_SIDE}: scale them down."
        )


def check_clip_length(frames: int, name: object) -> None:
    if frames > CLIP_FRAMES:
        raise UserError(f"{name} has more than {CLIP_FRAMES:,} frames. Cut it into one clip per attempt.")
