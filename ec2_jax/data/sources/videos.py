"""A folder of videos, with or without a table of labels, and with or without a table of actions each."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from ec2_jax import files
from ec2_jax.data import decoding
from ec2_jax.data.episodes import Episode
from ec2_jax.data.sources import tables
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.errors import UserError

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpeg", ".mpg")
_MAIN = "video"  # The camera that `file_name` is.
_SENTENCES = [["text"], ["instruction"], ["caption"], ["sentence"], ["description"], ["task"], ["label"]]


class _Clip(NamedTuple):
    where: str
    videos: dict[str, Path]
    sentences: list[str]
    task: str = ""


def listing(folder: Path) -> list[Path]:
    """Without hidden files, such as the `._` twins that a Mac leaves beside videos."""
    found = (path for path in folder.rglob("*") if path.is_file())
    shown = (
        p
        for p in found
        if not any(part.startswith((".", "__MACOSX")) for part in p.relative_to(folder).parts)
    )
    return sorted(shown, key=natural_order)


class VideoFolder(Source):
    layout = "folder of videos"
    entries: list[_Clip]

    def scan(self) -> None:
        self._root = self.path if self.path.is_dir() else self.path.parent
        present = listing(self.path) if self.path.is_dir() else [self.path]
        videos = [path for path in present if path.suffix.lower() in SUFFIXES]
        sheets = [path for path in present if path.suffix.lower() in tables.SUFFIXES]
        labels = [path for path in sheets if path.stem.lower() == "metadata"]
        if len({path.parent for path in labels}) < len(labels):
            raise UserError(f"{self.path} has two metadata files in one folder. Keep one.")
        self._tables = {path.with_suffix(""): path for path in sheets if self.config.action != ("none",)}
        if self.config.split:
            raise UserError(
                f"{self.path} is a folder of videos, which has no splits. Give the split's folder."
            )

        read = [tables.read_table(path, _camera_of, "a file_name column") for path in labels]
        columns = list(dict.fromkeys(column for table in read for column in table.columns))
        first_table = next(filter(None, map(self._table_beside, videos)), None)
        self._step_columns = self._read_steps(first_table).columns if first_table else []
        self.keys = choose_keys(
            self.config,
            labels[0] if labels else self.path,
            cameras=sorted(filter(None, map(_camera_of, columns)), key=lambda name: name != _MAIN) or [_MAIN],
            texts=[column for column in columns if not _camera_of(column)],
            numbers=self._step_columns,
            instruction=_SENTENCES,
            action=[["action"]],
            state=[["state"], ["observation.state"], ["proprio"]],
        )
        unread = [column for column in columns if column in self.keys.unused and not _camera_of(column)]
        if unread and not self.keys.instruction and not self.config.instruction:
            raise UserError(
                f"{labels[0]} has no column of sentences called text. Rename one of {', '.join(unread)}, "
                "or set reader.instruction to it or to none."
            )
        if read:
            self.entries = self._labelled(read)
        else:
            self.entries = [_Clip(str(path), {_MAIN: path}, []) for path in videos]

        used = {path for clip in self.entries for path in clip.videos.values()}
        steps = {self._steps_of(clip) for clip in self.entries}
        self.files = [*labels, *used, *filter(None, steps)]
        for path in (*videos, *sheets):
            if path not in used and path not in steps and path not in labels:
                reason = "no row or chosen camera names it" if path in videos else "no video goes with it"
                self.skipped[path.relative_to(self._root).as_posix()] = reason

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
                clip.sentences.extend(table.texts(row, self.keys.instruction))
        return list(clips.values())

    def _table_beside(self, video: Path) -> Path | None:
        return self._tables.get(video.with_suffix(""))

    def _steps_of(self, clip: _Clip) -> Path | None:
        return next(filter(None, map(self._table_beside, clip.videos.values())), None)

    def _read_steps(self, path: Path) -> tables.Table:
        names = [*self.config.action, *self.config.state, "action", "state", "observation.state", "proprio"]
        needs = "columns such as action_0 and state_0, or reader.action set to others or to none"
        return tables.read_table(path, lambda column: column.startswith(tuple(map(str.lower, names))), needs)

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
            actions, proprio = (
                side_by_side(list(map(table.numbers, keys))) for keys in (self.keys.action, self.keys.state)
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


def _camera_of(column: str) -> str:
    """`file_name` is the main camera, and `wrist_file_name` the camera `wrist`."""
    match = re.fullmatch(r"(?:(.+)_)?file_name", column)
    return (match[1] or _MAIN) if match else ""
