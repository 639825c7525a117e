"""The largest input that is accepted. Anything beyond is refused, never cut short."""

from collections.abc import Sequence

from ec2_jax.errors import UserError

FRAME_SIDE = 8192
CLIP_FRAMES = 30_000
STORED_BYTES = 2_000_000_000  # Of one episode's PNGs: a protocol buffer holds no more.
SENTENCE_TOKENS = 128
TABLE_BYTES = 128_000_000
TABLE_ROWS = 2_000_000  # Excel may write all 1,048,576 rows of a sheet, empty or not.
TABLE_CELLS = 20_000_000
CELL_CHARACTERS = 131_072  # The csv module's own.


def check_frame_size(shape: Sequence[int], name: object) -> None:
    if max(shape[:2]) > FRAME_SIDE:
        raise UserError(
            f"{name} is {shape[1]} by {shape[0]} pixels. The limit is {FRAME_SIDE}: scale them down."
        )


def check_clip_length(frames: int, name: object) -> None:
    if frames > CLIP_FRAMES:
        raise UserError(f"{name} has more than {CLIP_FRAMES:,} frames. Cut it into one clip per attempt.")


def check_table_size(name: object, size: int, rows: int = 0, cells: int = 0) -> None:
    counts = ((size, TABLE_BYTES, "bytes"), (rows, TABLE_ROWS, "rows"), (cells, TABLE_CELLS, "cells"))
    for count, limit, unit in counts:
        if count > limit:
            raise UserError(
                f"{name} has more than {limit:,} {unit}. Remove the columns that are not needed, or split it."
            )
