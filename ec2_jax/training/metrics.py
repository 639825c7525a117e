"""Metrics as JSON lines and for TensorBoard."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

FILE_NAME = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (folder / FILE_NAME).read_text().splitlines()]


class MetricWriter:
    """Drops what was written after the checkpoint that a run resumes from, so each row stands once."""

    def __init__(self, folder: Path, keep_bytes: int) -> None:
        self._file = (folder / FILE_NAME).open("ab")
        self._file.truncate(min(keep_bytes, self._file.tell()))
        board = folder / "tensorboard"
        board.mkdir(exist_ok=True)
        for stale in board.glob("events.out.tfevents.*.ec2_jax"):
            stale.unlink()
        # Absolute, or tensorboardX would take a folder called `s3:` for a URL.
        self._events = EventsWriter(str(board.absolute() / "events"), ".ec2_jax")
        for row in read_metrics(folder):
            self._write_events(row)

    def write(self, row: Mapping[str, float]) -> None:
        self._file.write(json.dumps(row, allow_nan=False).encode() + b"\n")
        self._file.flush()
        self._write_events(row)

    def sync(self) -> int:
        """Puts the rows on disk and returns their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _write_events(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            if name != "step":
                self._events.write_event(
                    Event(wall_time=time.time(), step=int(row["step"]), summary=scalar(name, value))
                )
        self._events.flush()
