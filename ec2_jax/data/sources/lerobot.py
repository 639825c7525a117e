"""LeRobot datasets, versions 2.0, 2.1 and 3.0."""

import functools
import itertools
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ec2_jax.data import decoding, limits
from ec2_jax.data.episodes import Episode, Frame, decode_image
from ec2_jax.data.sentences import in_turn
from ec2_jax.data.sources import timing
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import choose_keys
from ec2_jax.data.sources.lerobot_index import Entry, Index
from ec2_jax.errors import UserError, check_choice
from ec2_jax.storage import files

_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_NUMBERS = ("float", "int", "uint", "bool")


class LeRobot(Source):
    entries: list[Entry]

    def scan(self) -> None:
        self._info_path = self.path / "meta/info.json"
        with files.reading(self._info_path):
            info = self._info = json.loads(self._info_path.read_bytes())
        if lacking := [name for name in ("codebase_version", "features", "fps") if name not in info]:
            raise UserError(f"{self._info_path} has no {lacking[0]}, so it is not LeRobot's. Add it there.")
        version = info["codebase_version"]
        check_choice(f"LeRobot version in {self._info_path}:", version, ("v2.0", "v2.1", "v3.0"))
        self.layout = f"LeRobot {version}"
        features = {key: each for key, each in info["features"].items() if key not in _BOOKKEEPING}
        filmed = [key for key, each in features.items() if each["dtype"] == "video" and _is_colour(each)]
        index = self._index = Index(self.path, info, filmed)
        self.entries = index.entries
        if not (first := next((entry for entry in self.entries if entry.table), None)):
            named = f", such as {self.entries[0].table_name}" if self.entries else ""
            raise UserError(f"{self.path} has none of its tables of episodes{named}. Restore them.")
        self._choose_keys(features, first)
        self._filmed = [key for key in self.keys.cameras if key in filmed]
        self._places = {key: index.places(key) for key in self._filmed}
        self._rates: dict[str, float] = {}  # Of each camera's first video to be read.
        self._check_count()
        self._take_split()
        self._check_files()

        read = [
            path for e in self.kept() for path in (e.table, *(e.videos[key].path for key in self._filmed))
        ]
        self.files = [self._info_path, *index.files, *filter(None, read)]
        if moved := [(name, path) for name, path in index.moved.items() if path in self.files]:
            self.notes.append(
                f"{len(moved)} files or episodes are not where the metadata says, and were found elsewhere: "
                f"{self.name_of(moved[0][1])} stands for {moved[0][0]}."
            )
        self._fps = self._rate(next(iter(self.kept()), first))
        self.skip_unread(index.contents)

    def _choose_keys(self, features: dict[str, Any], first: Entry) -> None:
        assert first.table
        with files.reading(first.table):
            self._columns = pq.read_schema(first.table).names
        for key, each in list(features.items()):
            if key in first.videos:
                there = any(entry.videos[key].path for entry in self.entries)
            else:
                there = key in self._columns or each["dtype"] == "video"
            if not there:
                self.skipped[key] = "info.json names it, but the files do not have it"
                del features[key]
        cameras = [key for key, each in features.items() if _is_colour(each)]
        if not cameras and first.videos:
            name = next(iter(first.videos.values())).name
            raise UserError(
                f"{self.path} has none of its videos, such as {name}. "
                f"Restore them, or mend video_path in {self._info_path}."
            )
        texts = [key for key, each in features.items() if each["dtype"] == "string" and key != "task"]
        numbers = {key: _labels(each) for key, each in features.items() if each["dtype"].startswith(_NUMBERS)}
        # A column that info.json forgot is still there to be read.
        numbers |= {key: [""] for key in self._columns if key not in (*self._info["features"], *_BOOKKEEPING)}
        self.keys = choose_keys(
            self.config,
            self._info_path,
            cameras=cameras,
            texts=["task", *texts],
            numbers=numbers,
            unreadable=[key for key in features if key not in (*cameras, *texts, *numbers, "task")],
            instruction=[["task"]],
        )

    def _check_count(self) -> None:
        counted, listed = self._info.get("total_episodes", len(self.entries)), len(self.entries)
        unlisted = sorted(set(self._index.tables) - {entry.table for entry in self.entries})
        if counted > listed and unlisted:
            raise UserError(
                f"{self._info_path} counts {counted} episodes, but its index has {listed}, and none of them "
                f"is in {unlisted[0]}. Restore the rest of the index, or set total_episodes to {listed}."
            )
        if counted != listed:
            self.notes.append(f"info.json counts {counted} episodes, but the index has {listed}.")
        self.skipped |= {self.name_of(path): "the index of episodes does not list it" for path in unlisted}

    def _take_split(self) -> None:
        if split := self.config.split:
            check_choice(f"split in {self._info_path}:", split, self._info.get("splits", {}))
            first, end = map(int, self._info["splits"][split].split(":"))
            self.entries = [entry for entry in self.entries if first <= entry.number < end]

    def _check_files(self) -> None:
        """An episode with no file left was deleted. One with only some would lose its actions or frames."""
        for entry in self.entries:
            if not entry.table and not any(entry.videos[key].path for key in self._filmed):
                self.skipped[f"episode {entry.number}"] = "the index lists it, but its files are gone"
        self.entries = [entry for entry in self.entries if f"episode {entry.number}" not in self.skipped]
        if broken := [entry for entry in self.kept() if entry.missing(self._filmed)]:
            name = broken[0].missing(self._filmed)[0]
            numbers = ",".join(map(str, sorted({*self.config.exclude, *(entry.number for entry in broken)})))
            fault = "has no rows of it" if (self.path / name).is_file() else "is missing"
            raise UserError(
                f"{broken[0].where} names {name!r}, but {self.path / name} {fault}. Restore the file, "
                f"or leave out the {len(broken)} episodes that lack one with reader.exclude={numbers}"
            )

    def _rate(self, entry: Entry) -> float:
        """A loop that stamps its rows by the clock may have run slower or faster than it was asked to."""
        stated = float(self._info["fps"])
        if "timestamp" not in self._columns:
            return stated
        with files.reading(self.locate(entry)):
            timed = timing.clock_rate(self._rows(entry, ["timestamp"])["timestamp"].to_numpy()) or stated
        if abs(timed / stated - 1) <= 0.03:
            return stated
        self.notes.append(f"info.json says {stated:g} frames a second, but the timestamps say {timed:g}.")
        return timed

    def number(self, index: int, entry: Entry) -> int:
        return entry.number

    def locate(self, entry: Entry) -> str:
        return f"{entry.table}, episode {entry.number}"

    def read(self, entry: Entry) -> Episode:
        if entry.rest:
            raise UserError(f"{self.locate(entry)} has only some of its rows. Move in those in {entry.rest}.")
        keys = self.keys
        optional = [key for key in ("timestamp", "task_index") if key in self._columns]
        texts = [key for key in keys.instruction if key != "task"]
        rows = self._rows(entry, [*optional, *keys.action, *keys.state, *texts])
        labels = [
            self._task(rows, entry) if key == "task" else _sentence(rows[key]) for key in keys.instruction
        ]
        actions, proprio = (
            side_by_side([rows[key].to_pylist() for key in own]) for own in (keys.action, keys.state)
        )
        stamps = rows["timestamp"].to_numpy() if "timestamp" in optional else np.arange(len(rows)) / self._fps
        films = {
            key: functools.partial(self._video, entry, key, stamps.astype(np.float64))
            if key in self._filmed
            else functools.partial(self._embedded, entry, key)
            for key in keys.cameras
        }
        return episode_from(
            films, labels, id=str(entry.number), fps=self._fps, actions=actions, proprio=proprio
        )

    def _task(self, rows: pa.Table, entry: Entry) -> str:
        tasks = self._index.tasks
        if "task_index" not in rows.column_names:
            return in_turn(entry.tasks or list(tasks.values()) * (len(tasks) == 1))
        indices = rows["task_index"].to_pylist()
        if unknown := set(indices) - tasks.keys():
            if len(entry.tasks) == 1:
                return entry.tasks[0]
            raise UserError(
                f"{self.locate(entry)} has task {min(unknown)}, which the table of tasks in meta lacks. "
                "Add it there, or set reader.instruction to none."
            )
        return in_turn(map(tasks.__getitem__, indices))

    def _video(self, entry: Entry, key: str, stamps: np.ndarray) -> Iterator[Frame]:
        _, path, start = entry.videos[key]
        assert path
        place = self._places[key].get(entry.number, (0, len(stamps)))
        if place is None:
            raise UserError(
                f"{entry.where} or another row puts two episodes at the same time in {path}. "
                f"Mend videos/{key}/file_index or from_timestamp."
            )
        # As LeRobot itself writes them, and so with no need to open each video twice.
        is_nominal = np.abs(stamps * self._fps - np.arange(len(stamps))).max() < 0.01
        if key not in self._rates:
            self._rates[key] = timing.header(path).rate
        if is_nominal and not self._index.shares_files and self._rates[key] == self._fps:
            return decoding.decode_moments(path, stamps, 0.5 / self._fps)
        return timing.paired_frames(path, start, stamps, place)

    def _embedded(self, entry: Entry, key: str) -> Iterator[Frame]:
        for cell in self._rows(entry, [key])[key]:
            image = cell.as_py()
            yield decode_image(
                image["bytes"] or file_within(self.path, image["path"], entry.table).read_bytes()
            )

    def _rows(self, entry: Entry, columns: list[str]) -> pa.Table:
        """In order. They settle the episode's length, whatever the index says."""
        assert entry.table
        known = [key for key in ("episode_index", "frame_index") if key in self._columns]
        with _LOCK:
            rows = _table(
                entry.table, entry.table.stat().st_mtime_ns, tuple(dict.fromkeys([*known, *columns]))
            )
        # A file of one episode keeps its old number inside when it is renamed.
        if "episode_index" in known and (
            self._index.shares_files or len(pc.unique(rows["episode_index"])) > 1
        ):
            rows = rows.filter(pc.equal(rows["episode_index"], entry.number))
        limits.check_clip_length(len(rows), self.locate(entry))
        if not len(rows):
            raise UserError(f"{self.locate(entry)} has no rows.")
        if "frame_index" in known and (np.diff(rows["frame_index"].to_numpy()) <= 0).any():
            if len(pc.unique(rows["frame_index"])) < len(rows):
                raise UserError(f"{self.locate(entry)} has two rows for one frame. Remove the repeated rows.")
            rows = rows.take(pc.sort_indices(rows["frame_index"]))
        return rows


def _is_colour(feature: dict[str, Any]) -> bool:
    about = {**feature, **(feature.get("info") or {}), **(feature.get("video_info") or {})}
    is_depth = any(value for name, value in about.items() if "is_depth_map" in name)
    return feature["dtype"] in ("video", "image") and 3 in feature["shape"] and not is_depth


def _labels(feature: dict[str, Any]) -> list[str]:
    """`names` is a list, a list of lists, or a dictionary of lists."""
    blank, names = unlabelled(feature.get("shape") or ()), feature.get("names") or []
    groups = names.values() if isinstance(names, dict) else names
    flat = [name for each in groups for name in (each if isinstance(each, list) else [each])]
    return flat if len(flat) == len(blank) and all(isinstance(name, str) for name in flat) else blank


def _sentence(column: pa.ChunkedArray) -> str:
    """Decodes a label once for each run of it, and not for each frame."""
    coded = [chunk.dictionary_encode() for chunk in column.chunks]
    return in_turn(
        chunk.dictionary[code].as_py()
        for chunk in coded
        for code, _ in itertools.groupby(chunk.indices.drop_null().to_pylist())
    )


_LOCK = threading.Lock()


@functools.lru_cache(maxsize=8)  # In version 3.0, many episodes share a file of about 100 MB.
def _table(path: Path, modified: int, columns: tuple[str, ...]) -> pa.Table:
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        if lacking := [name for name in columns if name not in schema.names]:
            raise UserError(f"{path} has no column {lacking[0]}, unlike the first episode's table.")
        texts = [name for name in columns if schema.field(name).type in (pa.string(), pa.large_string())]
        if not texts:
            return file.read(list(columns))
    # A label that every row repeats is then held once.
    return pq.read_table(path, columns=list(columns), read_dictionary=texts, partitioning=None)
