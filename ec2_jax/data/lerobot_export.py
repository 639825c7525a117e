"""Demonstrations as a LeRobot v3.0 dataset, with one file of rows for each.

Frames are PNGs, not video. At a policy's image size, H.264 shifts the features as much as moving
the objects does, and a policy fitted on such frames then fails on the simulator's own.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ec2_jax.data.episodes import Episode

_FILES_PER_CHUNK = 1000
_ROWS = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# LeRobot reads its tasks through pandas, and finds the sentence in the index.
_TASK_COLUMN = {"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
_TASK_INDEX = {"index_columns": ["task"], "columns": [_TASK_COLUMN], "column_indexes": []}

Columns = dict[str, np.ndarray]


def write_lerobot(folder: Path, episodes: Sequence[Episode]) -> None:
    """The episodes share a robot and a camera. LeRobot has room for one sentence each: the first."""

    def place(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    fps, camera = episodes[0].fps, f"observation.images.{episodes[0].camera}"
    assert fps
    tasks: dict[str, int] = {}
    index, samples, total = [], [], 0
    for number, episode in enumerate(episodes):
        frames, sentence = episode.frames, episode.instructions[0]
        columns = _columns(episode, number, total, tasks.setdefault(sentence, len(tasks)))
        file = dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_PER_CHUNK), strict=True))
        images = pa.array([{"bytes": png} for png in cast(Sequence[bytes], episode.images)], _IMAGE)
        pq.write_table(_table(columns).append_column(camera, images), place(_ROWS.format(**file)))
        entry = {
            "episode_index": number,
            "tasks": [sentence],
            "length": len(frames),
            "dataset_from_index": total,
            "dataset_to_index": total + len(frames),
        }
        for name, value in file.items():
            entry |= {f"data/{name}": value, f"meta/episodes/{name}": 0}
        index.append(entry)
        samples.append(columns | {camera: frames[::8, ::4, ::4].reshape(-1, 3, 1, 1) / np.float32(255)})
        total += len(frames)

    pq.write_table(pa.Table.from_pylist(index), place("meta/episodes/chunk-000/file-000.parquet"))
    sentences = {"task_index": list(tasks.values()), "task": list(tasks)}
    pq.write_table(
        pa.table(sentences, metadata={"pandas": json.dumps(_TASK_INDEX)}), place("meta/tasks.parquet")
    )
    place("meta/stats.json").write_text(
        json.dumps({key: _statistics(samples, key, total) for key in samples[0]})
    )
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "fps": int(fps) if fps % 1 == 0 else fps,
        "total_episodes": len(index),
        "total_frames": total,
        "total_tasks": len(tasks),
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "splits": {"train": f"0:{len(index)}"},
        "data_path": _ROWS,
        "video_path": None,
        "features": _features(columns, camera, frames.shape[1:]),
    }
    place("meta/info.json").write_text(json.dumps(info, indent=1))


def _columns(episode: Episode, number: int, first_row: int, task: int) -> Columns:
    assert episode.actions is not None and episode.proprio is not None and episode.fps
    steps = np.arange(len(episode))
    return {
        "action": episode.actions,
        "observation.state": episode.proprio,
        "timestamp": (steps / episode.fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full_like(steps, number),
        "index": first_row + steps,
        "task_index": np.full_like(steps, task),
    }


def _table(columns: Columns) -> pa.Table:
    vectors = pa.FixedSizeListArray.from_arrays
    return pa.table({key: vectors(v.ravel(), v.shape[1]) if v.ndim > 1 else v for key, v in columns.items()})


def _features(columns: Columns, camera: str, shape: tuple[int, ...]) -> dict[str, Any]:
    numbers = {
        key: {"dtype": v.dtype.name, "shape": v.shape[1:] or [1], "names": None} for key, v in columns.items()
    }
    return {**numbers, camera: {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}}


def _statistics(samples: Sequence[Columns], key: str, count: int) -> dict[str, Any]:
    values = np.concatenate([each[key] for each in samples], dtype=np.float64)
    measures = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
    measures |= {f"q{percent:02}": np.percentile(values, percent, axis=0) for percent in (1, 10, 50, 90, 99)}
    return {name: np.atleast_1d(value).tolist() for name, value in measures.items()} | {"count": [count]}
