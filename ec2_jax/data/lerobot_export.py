"""Demonstrations as a LeRobot v3.0 dataset, with one file of rows and one video for each."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ec2_jax.data.episodes import Episode
from ec2_jax.data.video import encode_mp4

_FILES_PER_CHUNK = 1000
_PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_PATHS = {"data_path": f"data/{_PLACE}.parquet", "video_path": f"videos/{{video_key}}/{_PLACE}.mp4"}
# LeRobot reads its tasks through pandas, and finds the sentence in the index.
_TASK_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {
            "name": "task",
            "field_name": "task",
            "pandas_type": "unicode",
            "numpy_type": "object",
            "metadata": None,
        }
    ],
    "column_indexes": [],
}


def write_lerobot(folder: Path, episodes: Iterable[Episode]) -> None:
    """The episodes share a robot and a camera. LeRobot has room for one sentence each: the first."""

    def place(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    tasks: dict[str, int] = {}
    index, samples, total = [], [], 0
    for number, episode in enumerate(episodes):
        assert episode.actions is not None and episode.proprio is not None and episode.fps
        frames, steps, sentence = episode.frames, np.arange(len(episode)), episode.instructions[0]
        fps, camera = episode.fps, f"observation.images.{episode.camera}"
        columns = {
            "action": episode.actions,
            "observation.state": episode.proprio,
            "timestamp": (steps / episode.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
            "index": total + steps,
            "task_index": np.full_like(steps, tasks.setdefault(sentence, len(tasks))),
        }
        file = dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_PER_CHUNK), strict=True))
        pq.write_table(
            pa.table({k: _column(v) for k, v in columns.items()}), place(_PATHS["data_path"].format(**file))
        )
        place(_PATHS["video_path"].format(video_key=camera, **file)).write_bytes(
            encode_mp4(frames, episode.fps, seekable=True)
        )
        index.append(
            {
                **{"episode_index": number, "tasks": [sentence], "length": len(steps)},
                **{"dataset_from_index": total, "dataset_to_index": total + len(steps)},
                **{
                    f"{owner}/{name}": value
                    for owner in ("data", f"videos/{camera}")
                    for name, value in file.items()
                },
                **{
                    f"videos/{camera}/from_timestamp": 0.0,
                    f"videos/{camera}/to_timestamp": len(steps) / episode.fps,
                },
                **{"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0},
            }
        )
        samples.append(columns | {camera: frames[::8, ::4, ::4].reshape(-1, 3, 1, 1) / np.float32(255)})
        total += len(steps)

    pq.write_table(pa.Table.from_pylist(index), place("meta/episodes/chunk-000/file-000.parquet"))
    table = pa.table(
        {"task_index": list(tasks.values()), "task": list(tasks)},
        metadata={"pandas": json.dumps(_TASK_INDEX)},
    )
    pq.write_table(table, place("meta/tasks.parquet"))
    statistics = {
        key: _statistics(np.concatenate([each[key] for each in samples]), total) for key in samples[0]
    }
    place("meta/stats.json").write_text(json.dumps(statistics))

    features: dict[str, Any] = {
        key: {"dtype": v.dtype.name, "shape": v.shape[1:] or [1], "names": None} for key, v in columns.items()
    }
    features[camera] = {"dtype": "video", "shape": frames.shape[1:], "names": ["height", "width", "channels"]}
    info = {
        **{
            "codebase_version": "v3.0",
            "robot_type": None,
            "fps": int(fps) if fps % 1 == 0 else fps,
        },
        **{"total_episodes": len(index), "total_frames": total, "total_tasks": len(tasks)},
        **{"chunks_size": _FILES_PER_CHUNK, "data_files_size_in_mb": 100, "video_files_size_in_mb": 200},
        **{"splits": {"train": f"0:{len(index)}"}, **_PATHS, "features": features},
    }
    place("meta/info.json").write_text(json.dumps(info, indent=1))


def _column(values: np.ndarray) -> pa.Array:
    return (
        pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if values.ndim > 1
        else pa.array(values)
    )


def _statistics(values: np.ndarray, count: int) -> dict[str, Any]:
    measures = {name: getattr(values.astype(np.float64), name)(0) for name in ("min", "max", "mean", "std")}
    measures |= {f"q{percent:02}": np.percentile(values, percent, axis=0) for percent in (1, 10, 50, 90, 99)}
    return {name: np.atleast_1d(value).tolist() for name, value in measures.items()} | {"count": [count]}
