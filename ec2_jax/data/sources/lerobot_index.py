"""Where a LeRobot dataset's episodes are: by its metadata, or by its files if the two disagree."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq

from ec2_jax.data.sources import tables
from ec2_jax.data.sources.base import file_within
from ec2_jax.data.sources.folders import contents
from ec2_jax.errors import UserError
from ec2_jax.storage import files


class Filmed(NamedTuple):
    name: str  # As the metadata gives it.
    path: Path | None
    start: float  # Seconds.


@dataclasses.dataclass
class Entry:
    number: int
    where: str
    length: int
    tasks: list[str]
    table_name: str
    table: Path | None
    videos: dict[str, Filmed]
    rest: Path | None = None  # Another table that has rows of it.

    def missing(self, cameras: Sequence[str]) -> list[str]:
        lost = [self.videos[key].name for key in cameras if not self.videos[key].path]
        return lost if self.table else [self.table_name, *lost]


class Index:
    def __init__(self, root: Path, info: Mapping[str, Any], cameras: Sequence[str]) -> None:
        """`cameras` are those kept as video."""
        self._root, self._info, self._cameras = root, info, cameras
        self.contents = contents(root)
        self._present = self.contents.files
        self._known = set(self._present)
        self._found: dict[str, Path | None] = {}
        self.files: list[Path] = []
        self.moved: dict[str, Path] = {}  # What the metadata names, and the file that was found for it.
        self.shares_files = info["codebase_version"] == "v3.0"
        self.tasks = self._tasks()
        self.entries = [self._entry(where, row) for where, row in self._rows()]
        if repeated := [
            n for n, count in collections.Counter(e.number for e in self.entries).items() if count > 1
        ]:
            raise UserError(f"{self.files[-1]} lists episode {repeated[0]} twice. Remove one of the rows.")
        if self.shares_files:
            self._follow_rows()

    def _meta(self, name: str) -> Path:
        self.files.append(file_within(self._root, f"meta/{name}", "LeRobot's layout"))
        return self.files[-1]

    def _tasks(self) -> dict[int, str]:
        if self._root / "meta/tasks.parquet" in self._known and self.shares_files:
            with files.reading(path := self._meta("tasks.parquet")):
                tasks = pq.read_table(path).to_pydict()
                return dict(
                    zip(tasks["task_index"], tasks.get("task") or tasks["__index_level_0__"], strict=True)
                )
        if self._root / "meta/tasks.jsonl" in self._known:
            with files.reading(path := self._meta("tasks.jsonl")):
                return {each["task_index"]: each["task"] for _, each in tables.json_lines(path)}
        return {}

    def _rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        parts = sorted(self._root.glob("meta/episodes/*/[!.]*.parquet")) if self.shares_files else []
        for path in parts:
            self.files.append(path)
            with files.reading(path):
                names = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
                episodes = pq.read_table(path, columns=names).to_pylist()
            yield from ((f"{path}, row {row},", each) for row, each in enumerate(episodes, start=1))
        if not self.shares_files:
            path = self._meta("episodes.jsonl")
            yield from ((f"{path}, row {row},", each) for row, each in tables.json_lines(path))

    def _entry(self, where: str, row: dict[str, Any]) -> Entry:
        number = row["episode_index"]
        chunk = number // self._info.get("chunks_size", 1000)

        def name(template: str, prefix: str, camera: str = "") -> str:
            # Writers mix the two versions' fields.
            fields = {"episode_index": number, "episode_chunk": chunk, "video_key": camera}
            for field, default in (("chunk_index", chunk), ("file_index", number)):
                fields[field] = default if row.get(f"{prefix}/{field}") is None else row[f"{prefix}/{field}"]
            try:
                return self._info[template].format(**fields)
            except (KeyError, AttributeError):
                raise UserError(
                    f"{self._root / 'meta/info.json'} has the {template} {self._info.get(template)!r}. "
                    f"Write it as a path with these fields: {', '.join(fields)}."
                ) from None

        videos = {}
        for key in self._cameras:
            video, start = name("video_path", f"videos/{key}", key), row.get(f"videos/{key}/from_timestamp")
            videos[key] = Filmed(video, self._file(video, where, key), start or 0.0)
        table, tasks = name("data_path", "data"), row.get("tasks") or []
        tasks = [each for each in (tasks if isinstance(tasks, list) else [tasks]) if isinstance(each, str)]
        return Entry(number, where, row.get("length") or 0, tasks, table, self._file(table, where), videos)

    def _file(self, name: str, where: str, camera: str = "") -> Path | None:
        if name not in self._found:
            self._found[name] = self._find(name, where, camera)
        return self._found[name]

    def _find(self, name: str, where: str, camera: str) -> Path | None:
        """The file of that name or, if a folder was renamed, the only one that it can be."""
        named = PurePosixPath(name)
        if self._root / named in self._known or named.is_absolute() or ".." in named.parts:
            return file_within(self._root, name, where)
        # In version 3.0, every chunk has a file-000.
        folders = {camera, *(part for part in named.parts if self.shares_files and part.startswith("chunk"))}
        found = [
            path.relative_to(self._root)
            for path in self._candidates(self._by_name.get(named.name, []), name)
            if folders - {""} <= set(path.relative_to(self._root).parts)
        ]
        if len(found) != 1:
            return None
        self.moved[name] = file_within(self._root, found[0].as_posix(), where)
        return self.moved[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        named = collections.defaultdict(list)
        for path in self._present:
            named[path.name].append(path)
        return named

    @functools.cached_property
    def tables(self) -> list[Path]:
        """All that may hold rows of episodes."""
        parquet = [path for path in self._present if path.suffix == ".parquet"]
        return self._candidates(parquet, self._info.get("data_path") or "data")

    def _candidates(self, paths: list[Path], name: str) -> list[Path]:
        """Those in the top folder of `name`, so never a backup beside it; or, if it is gone, in any."""
        top = self._root / name.partition("/")[0]
        if top.is_dir():
            return [path for path in paths if top in path.parents]
        return [path for path in paths if self._root / "meta" not in path.parents]

    def _follow_rows(self) -> None:
        """LeRobot's converter once pointed each file's first episode at the file before."""

        @functools.cache
        def lengths_in(path: Path) -> dict[int, int]:
            with files.reading(path), pq.ParquetFile(path) as file:
                if "episode_index" not in file.schema_arrow.names:
                    return {}
                counts = pc.value_counts(file.read(["episode_index"])["episode_index"]).to_pylist()
            return {each["values"]: each["counts"] for each in counts}

        for entry in self.entries:
            if entry.table and lengths_in(entry.table).get(entry.number) == entry.length:
                continue
            found = [path for path in self.tables if entry.number in lengths_in(path)]
            if not found:
                entry.table = None
                continue
            table = max(found, key=lambda path: lengths_in(path)[entry.number] == entry.length)
            if table != entry.table:
                entry.table = file_within(self._root, table.relative_to(self._root).as_posix(), entry.where)
                self.moved[f"episode {entry.number} in {entry.table_name}"] = table
            if (length := lengths_in(table)[entry.number]) != entry.length:
                entry.length, entry.rest = length, next((path for path in found if path != table), None)

    def places(self, camera: str) -> dict[int, tuple[int, int] | None]:
        """For each episode that shares a video: the rows before its own in that video, and those of all.

        None if another episode is said to begin at the same time.
        """
        by_video = collections.defaultdict(list)
        for entry in self.entries:
            by_video[entry.videos[camera].name].append(entry)
        places: dict[int, tuple[int, int] | None] = {}
        for shared in by_video.values():
            shared.sort(key=lambda entry: entry.videos[camera].start)
            before, total = 0, sum(entry.length for entry in shared)
            starts = collections.Counter(entry.videos[camera].start for entry in shared)
            for entry in shared if len(shared) > 1 else ():
                places[entry.number] = (before, total) if starts[entry.videos[camera].start] == 1 else None
                before += entry.length
        return places
