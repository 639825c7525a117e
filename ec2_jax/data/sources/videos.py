"""A folder of videos, with or without a table of labels, and with or without a table of actions each."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ec2_jax.data import decoding
from ec2_jax.data.episodes import Episode
from ec2_jax.data.sources import folders, leftovers, tables
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.columns import split_slice
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.errors import UserError
from ec2_jax.storage import files

# People often keep one of these beside its conversion.
_RAW_SUFFIXES = (".mts", ".m2ts", ".ts", ".wmv", ".asf", ".3gp", ".3g2", ".flv", ".ogv", ".mxf")
SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpeg", ".mpg", *_RAW_SUFFIXES)
_MAIN = "video"  # The camera that `file_name` is.
_SENTENCES = [["text"], ["instruction"], ["caption"], ["sentence"], ["description"], ["task"], ["label"]]
_STEP_KEYS = ("action", "state", "observation.state", "proprio")


class _Clip(NamedTuple):
    where: str
    videos: dict[str, Path]
    sentences: list[str]
    task: str = ""


class VideoFolder(Source):
    layout = "folder of videos"
    entries: list[_Clip]

    def scan(self) -> None:
        if self.config.split:
            raise UserError(
                f"{self.path} is a folder of videos, which has no splits. Give the split's folder."
            )

        self._root = self.path if self.path.is_dir() else self.path.parent
        present, passed_over = folders.contents(self.path) if self.path.is_dir() else _around(self.path)
        videos = [path for path in present if path.suffix.lower() in SUFFIXES]
        self._sheets: dict[Path, list[Path]] = {}  # By the name that each shares with its video.
        for path in present if self.config.action != ("none",) else ():
            if path.suffix.lower() in (*tables.SUFFIXES, *tables.LOOSE_SUFFIXES):
                self._sheets.setdefault(path.with_suffix(""), []).append(path)

        read = list(self._label_tables(present))
        if not self.path.is_dir() and read and not read[0].rows:
            passed_over[read.pop().path] = "no row of it names the video"
        columns = list(dict.fromkeys(column for table in read for column in table.columns))
        first_table = next(filter(None, map(self._table_beside, videos)), None)
        self._step_columns = self._read_steps(first_table).columns if first_table else []
        self.keys = choose_keys(
            self.config,
            read[0].path if read else self.path,
            cameras=sorted(filter(None, map(_camera_of, columns)), key=lambda name: name != _MAIN) or [_MAIN],
            texts=[column for column in columns if not _camera_of(column)],
            numbers=self._step_columns,
            instruction=_SENTENCES,
            action=[["action"]],
            state=[["state"], ["observation.state"], ["proprio"]],
        )
        for table in read:
            self._check_label_columns(table)
        if read:
            self.entries = self._labelled(read)
        else:
            passed_over |= dict.fromkeys(_converted(videos), "a video of the same name is read")
            self.entries = [_Clip(str(path), {_MAIN: path}, []) for path in videos if path not in passed_over]

        used = {path for clip in self.entries for path in clip.videos.values()}
        self.files = [
            *(table.path for table in read),
            *used,
            *filter(None, map(self._steps_of, self.entries)),
        ]
        unread = sorted({*present, *passed_over} - set(self.files), key=natural_order)
        names = {path.with_suffix("") for path in videos}
        for path in unread:
            reason = passed_over.get(path) or self._why_unread(path, names)
            self.skipped[path.relative_to(self._root).as_posix()] = reason
        # A link to nothing is how git-annex and DataLad keep a file that was never fetched.
        suspects = [path for path in unread if passed_over.get(path) in (None, folders.BROKEN_LINK)]
        self._check_nothing_is_lost(suspects, videos, read)

    def _label_tables(self, present: list[Path]) -> Iterator[tables.Table]:
        named: dict[Path, list[Path]] = {}
        for path in present:
            if path.stem.lower() == "metadata":
                named.setdefault(path.parent, []).append(path)
        for path in filter(None, (_one_table(paths, _has_cameras) for paths in named.values())):
            if self.path.is_dir():
                yield _read_labels(path)
            elif _has_cameras(path):
                yield _rows_naming(self.path, _read_labels(path))

    def _check_nothing_is_lost(
        self, unread: list[Path], videos: list[Path], read: list[tables.Table]
    ) -> None:
        if self.config.instruction != ("none",) and not self.config.sentence:
            labelled = [table.path.parent for table in read if set(table.columns) & {*self.keys.instruction}]
            leftovers.check_labels(unread, videos, labelled)
        if self.config.action != ("none",):
            bare = [
                path for clip in self.entries if not self._steps_of(clip) for path in clip.videos.values()
            ]
            leftovers.check_actions(unread, videos, bare)

    def _check_label_columns(self, table: tables.Table) -> None:
        unread = [column for column in table.columns if column in self.keys.unused and not _camera_of(column)]
        if unread and not self.config.instruction and not set(self.keys.instruction) & set(table.columns):
            wanted = next(iter(self.keys.instruction), "text")
            raise UserError(
                f"{table.path} has no column of sentences called {wanted}. "
                f"Rename one of {', '.join(unread)}, or set reader.instruction to it or to none."
            )
        for column in unread if not self._step_columns and self.config.action != ("none",) else ():
            cell = next(iter(table.rows.values()), {}).get(column)
            if column.startswith("action") and re.match(r"[\[\s]*\[-?\d", str(cell)):
                raise UserError(
                    f"{table.path} has actions under {column}, which are not read from there. Give each "
                    "video a table of its own name with a row for each frame, or set reader.action to none."
                )

    def _why_unread(self, path: Path, video_names: set[Path]) -> str:
        if path.suffix.lower() in SUFFIXES:
            return "no row or chosen camera names it"
        if path.suffix.lower() not in tables.SUFFIXES:
            return "it is not a video, or a table that is read"
        if path.with_suffix("") not in video_names:
            return "no video goes with it"
        if self.config.action == ("none",):
            return "reader.action is none"
        return "its video is skipped, or has another table"

    def _labelled(self, read: list[tables.Table]) -> list[_Clip]:
        """Further rows for the same video give it further sentences."""
        clips: dict[Path, _Clip] = {}
        for table in read:
            columns = {_camera_of(column): column for column in table.columns}
            for row in table.rows:
                where, videos = table.where(row), {}
                for camera in self.keys.cameras:
                    (name,) = table.texts(row, [columns.get(camera, "")])[:1] or [""]
                    if not name:
                        raise UserError(
                            f"{where} names no file for the camera {camera}. Fill it in, or remove the row."
                        )
                    videos[camera] = file_within(table.path.parent, name, where)
                task = table.texts(row, ["task"])[0]
                clip = clips.setdefault(videos[self.keys.cameras[0]], _Clip(where, videos, [], task))
                # A pasted no-break space looks like the one that is typed to a policy, but is another token.
                sentences = table.texts(row, self.keys.instruction)
                clip.sentences.extend(re.sub(r"[\u00a0\u202f]", " ", text) for text in sentences)
        return list(clips.values())

    def _table_beside(self, video: Path) -> Path | None:
        return _one_table(self._sheets.get(video.with_suffix(""), []), self._has_steps)

    def _has_steps(self, path: Path) -> bool:
        return any(map(self._is_step_key, leftovers.headings(path, of_numbers=True)))

    def _is_step_key(self, column: str) -> bool:
        given = (split_slice(name)[0].lower() for name in (*self.config.action, *self.config.state))
        return column.startswith((*given, *_STEP_KEYS))

    def _steps_of(self, clip: _Clip) -> Path | None:
        return next(filter(None, map(self._table_beside, clip.videos.values())), None)

    def _read_steps(self, path: Path) -> tables.Table:
        needs = "columns such as action_0 and state_0, or reader.action set to others or to none"
        return tables.read_table(path, self._is_step_key, needs, per_frame=True)

    def fullest(self) -> Episode:
        return self[next((index for index, clip in enumerate(self.entries) if self._steps_of(clip)), 0)]

    def locate(self, entry: _Clip) -> str:
        steps = self._steps_of(entry)
        return f"{entry.where} (with {steps.name})" if steps else entry.where

    def read(self, entry: _Clip) -> Episode:
        actions = proprio = None
        if path := self._steps_of(entry):
            table = self._read_steps(path)
            if differing := sorted(set(table.columns) ^ set(self._step_columns)):
                raise UserError(
                    f"{path} differs from the first table in {differing[0]}. Give all the same columns."
                )
            if not table.rows:
                raise UserError(f"{path} has no rows. Give it one for each frame, or remove it.")
            numbers = table.numbers([*self.keys.action, *self.keys.state])
            actions, proprio = (
                side_by_side([numbers[key] for key in keys]) for keys in (self.keys.action, self.keys.state)
            )
        main = entry.videos[self.keys.cameras[0]]
        with files.reading(entry.where, naming=True):
            rates = [decoding.frame_rate(video) for video in entry.videos.values()]
        return episode_from(
            {
                camera: functools.partial(decoding.decode_video, video)
                for camera, video in entry.videos.items()
            },
            entry.sentences,
            id=main.relative_to(self._root).as_posix(),
            fps=rates[0],
            actions=actions,
            proprio=proprio,
            task=entry.task,
        )


def _around(video: Path) -> folders.Contents:
    """A video that is the whole source, with the files beside it that may describe it."""
    beside = (
        path
        for path in video.parent.iterdir()
        if (path.stem == video.stem or path.stem.lower() == "metadata")
        and path.suffix.lower() not in SUFFIXES
    )
    return folders.Contents([video, *sorted(filter(Path.is_file, beside))], {})


def _converted(videos: list[Path]) -> list[Path]:
    usual = {path.with_suffix("") for path in videos if path.suffix.lower() not in _RAW_SUFFIXES}
    return [path for path in videos if path.suffix.lower() in _RAW_SUFFIXES and path.with_suffix("") in usual]


def _read_labels(path: Path) -> tables.Table:
    return tables.read_table(path, _camera_of, "a file_name column")


def _has_cameras(path: Path) -> bool:
    return any(map(_camera_of, leftovers.headings(path)))


def _rows_naming(video: Path, table: tables.Table) -> tables.Table:
    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", str(PureWindowsPath(name)))

    columns = list(filter(_camera_of, table.columns))
    rows = [row for row in table.rows if plain(video.name) in map(plain, table.texts(row, columns))]
    return table._replace(rows={row: table.rows[row] for row in rows})


def _one_table(paths: list[Path], has_columns: Callable[[Path], bool]) -> Path | None:
    """Of files that differ only in their suffix. Text and JSON count only if they have the right columns."""
    found = [path for path in paths if path.suffix.lower() in tables.SUFFIXES] or [
        path for path in paths if path.suffix.lower() in tables.LOOSE_SUFFIXES and has_columns(path)
    ]
    if len(found) > 1:
        raise UserError(f"{found[0]} and {found[1].name} are two tables for one purpose. Keep one.")
    return next(iter(found), None)


def _camera_of(column: str) -> str:
    """`file_name` is the main camera, and `wrist_file_name` the camera `wrist`."""
    match = re.fullmatch(r"(?:(.+)_)?file_name", column)
    return (match[1] or _MAIN) if match else ""
