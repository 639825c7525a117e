"""LeRobot datasets, versions 2.0, 2.1 and 3.0."""

import functools
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ec2_jax import files
from ec2_jax.data import decoding
from ec2_jax.data.episodes import Episode, Film, Frame, decode_image
from ec2_jax.data.sources import tables
from ec2_jax.data.sources.base import Source, episode_from, file_within, in_turn, side_by_side
from ec2_jax.data.sources.keys import choose_keys
from ec2_jax.errors import UserError, check_choice

_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class _Entry(NamedTuple):
    number: int
    length: int
    table: Path
    videos: dict[str, tuple[Path, float]]  # Each camera's file, and the time at which the episode starts.


class LeRobot(Source):
    entries: list[_Entry]

    def scan(self) -> None:
        self._info_path = self.path / "meta/info.json"
        with files.reading(self._info_path):
            info = self._info = json.loads(self._info_path.read_bytes())
        version = info["codebase_version"]
        check_choice(f"LeRobot version in {self._info_path}:", version, ("v2.0", "v2.1", "v3.0"))
        self.layout, self.files = f"LeRobot {version}", [self._info_path]
        features = {key: each for key, each in info["features"].items() if key not in _BOOKKEEPING}
        self.keys = choose_keys(
            self.config,
            self._info_path,
            cameras=[key for key, each in features.items() if _is_colour(each)],
            texts=["task", *(key for key, each in features.items() if each["dtype"] == "string")],
            numbers=[
                key
                for key, each in features.items()
                if each["dtype"].startswith(("float", "int", "uint", "bool"))
            ],
            instruction=[["task"]],
            action=[["action"]],
            state=[["observation.state"], ["state"]],
        )
        self._filmed = [key for key in self.keys.cameras if features[key]["dtype"] == "video"]
        self.entries = list(self._index_3() if version == "v3.0" else self._index_2())
        if split := self.config.split:
            check_choice(f"split in {self._info_path}:", split, info.get("splits", {}))
            first, end = map(int, info["splits"][split].split(":"))
            self.entries = [entry for entry in self.entries if first <= entry.number < end]
        elif len(self.entries) != info.get("total_episodes", len(self.entries)):
            raise UserError(
                f"{self._info_path} counts {info['total_episodes']} episodes, but its index has "
                f"{len(self.entries)}. Copy or download the dataset again."
            )
        self.files += [
            path for entry in self.entries for path in (entry.table, *(v[0] for v in entry.videos.values()))
        ]

    def _meta(self, name: str) -> Path:
        self.files.append(file_within(self.path, f"meta/{name}", "LeRobot's layout"))
        return self.files[-1]

    def _file(self, template: str, where: str, **fields: Any) -> Path:
        return file_within(self.path, self._info[template].format(**fields), where)

    def _index_2(self) -> Iterator[_Entry]:
        self._tasks = {
            each["task_index"]: each["task"] for _, each in tables.json_lines(self._meta("tasks.jsonl"))
        }
        for row, episode in tables.json_lines(path := self._meta("episodes.jsonl")):
            number, where = episode["episode_index"], f"{path}, row {row},"
            place = {"episode_index": number, "episode_chunk": number // self._info["chunks_size"]}
            videos = {
                key: (self._file("video_path", where, video_key=key, **place), 0.0) for key in self._filmed
            }
            yield _Entry(number, episode["length"], self._file("data_path", where, **place), videos)

    def _index_3(self) -> Iterator[_Entry]:
        tasks = pq.read_table(self._meta("tasks.parquet")).to_pydict()
        self._tasks = dict(
            zip(tasks["task_index"], tasks.get("task") or tasks["__index_level_0__"], strict=True)
        )
        for path in sorted(self.path.glob("meta/episodes/*/[!.]*.parquet")):
            self.files.append(path)
            with files.reading(path):
                names = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
                episodes = pq.read_table(path, columns=names).to_pylist()
            for row, episode in enumerate(episodes, start=1):

                def file(
                    template: str, prefix: str, episode: Any = episode, where: str = f"{path}, row {row},"
                ) -> Path:
                    place = {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
                    return self._file(template, where, video_key=prefix.removeprefix("videos/"), **place)

                videos = {
                    key: (file("video_path", f"videos/{key}"), episode[f"videos/{key}/from_timestamp"])
                    for key in self._filmed
                }
                yield _Entry(episode["episode_index"], episode["length"], file("data_path", "data"), videos)

    def locate(self, entry: _Entry) -> str:
        return f"{entry.table}, episode {entry.number}"

    def read(self, entry: _Entry) -> Episode:
        keys = self.keys
        texts = [key for key in keys.instruction if key != "task"]
        rows = _rows(entry, ["timestamp", "task_index", *keys.action, *keys.state, *texts])
        labels = [
            in_turn(self._task(index, entry) for index in rows["task_index"].to_pylist())
            if key == "task"
            else in_turn(text or "" for text in rows[key].to_pylist())
            for key in keys.instruction
        ]
        actions, proprio = (
            side_by_side([rows[key].to_pylist() for key in own]) for own in (keys.action, keys.state)
        )
        fps = float(self._info["fps"])

        def film(key: str) -> Film:
            if key not in entry.videos:
                return functools.partial(self._embedded, entry, key)
            path, offset = entry.videos[key]
            times = offset + rows["timestamp"].to_numpy().astype(np.float64)
            return functools.partial(decoding.decode_moments, path, times, 0.5 / fps)

        films = {key: film(key) for key in keys.cameras}
        return episode_from(films, labels, id=str(entry.number), fps=fps, actions=actions, proprio=proprio)

    def _task(self, index: int, entry: _Entry) -> str:
        if index not in self._tasks:
            raise UserError(
                f"{self.locate(entry)} has task {index}, which {self.files[1]} lacks. Add it there."
            )
        return self._tasks[index]

    def _embedded(self, entry: _Entry, key: str) -> Iterator[Frame]:
        for cell in _rows(entry, [key])[key]:
            image = cell.as_py()
            yield decode_image(
                image["bytes"] or file_within(self.path, image["path"], entry.table).read_bytes()
            )


def _is_colour(feature: dict[str, Any]) -> bool:
    is_depth = any(value for name, value in (feature.get("info") or {}).items() if "is_depth_map" in name)
    return feature["dtype"] in ("video", "image") and 3 in feature["shape"] and not is_depth


_LOCK = threading.Lock()


def _rows(entry: _Entry, columns: list[str]) -> pa.Table:
    with _LOCK:
        table = _table(
            entry.table, entry.table.stat().st_mtime_ns, tuple(dict.fromkeys(["episode_index", *columns]))
        )
    rows = table.filter(pc.equal(table["episode_index"], entry.number))
    if len(rows) != entry.length:
        raise UserError(
            f"{entry.table} has {len(rows)} rows of episode {entry.number}, but the metadata says "
            f"{entry.length}. Copy or download the dataset again."
        )
    return rows


@functools.lru_cache(maxsize=8)  # In version 3.0, many episodes share a file of about 100 MB.
def _table(path: Path, modified: int, columns: tuple[str, ...]) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(list(columns))
