"""What every reader shares: the checks, and the turning of frames upright."""

import abc
import contextlib
import dataclasses
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, overload

import numpy as np

from ec2_jax.config import ReaderConfig
from ec2_jax.data import limits, sentences
from ec2_jax.data.episodes import Episode, Film, Frame
from ec2_jax.data.sources import folders
from ec2_jax.data.sources.keys import Keys
from ec2_jax.data.video import as_frame
from ec2_jax.errors import UserError
from ec2_jax.storage import files

_TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")


class Episodes(Sequence[Episode]):
    """Episodes in source order, each read when asked for."""

    path: Path
    # The names of the values of `actions` and `proprio`, where they are more than numbers.
    columns: Mapping[str, list[str]]

    @abc.abstractmethod
    def _episode(self, index: int) -> Episode: ...

    @abc.abstractmethod
    def digest(self) -> str:
        """Of the content, so that the files may move."""

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        chosen = range(len(self))[index]
        return list(map(self._episode, chosen)) if isinstance(chosen, range) else self._episode(chosen)


class Source(Episodes):
    """A user's dataset, which is only ever read. Opening it reads its index, and no frames."""

    layout: str
    keys: Keys
    entries: Sequence[Any]  # What `read` needs for each episode.
    files: list[Path]  # All that the episodes come from.

    def __init__(self, path: Path, config: ReaderConfig) -> None:
        self.path, self.config = path, config
        self._folder = path if path.is_dir() else path.parent
        self.skipped: dict[str, str] = {}  # What was left out, and why.
        self.notes: list[str] = []  # Where the files overruled the metadata.
        with files.reading(path):
            self.scan()
        numbers = [self.number(index, entry) for index, entry in enumerate(self.entries)]
        self.skipped |= {f"episode {n}": "reader.exclude names it" for n in numbers if n in config.exclude}
        if unknown := [n for n in config.exclude if f"episode {n}" not in self.skipped]:
            raise UserError(f"{path} has no episode {unknown[0]}. Remove it from reader.exclude.")
        self.entries, self.numbers = self.kept(), [n for n in numbers if n not in config.exclude]
        if not self.entries:
            raise UserError(" ".join([f"{path} has no episodes to read.", *self._skipped_lines()]))
        self.columns = {name: names for name, each in self.keys.selections.items() if (names := each.names())}

    @abc.abstractmethod
    def scan(self) -> None: ...

    @abc.abstractmethod
    def read(self, entry: Any) -> Episode: ...

    @abc.abstractmethod
    def locate(self, entry: Any) -> str:
        """The file and row, as an error names them."""

    def number(self, index: int, entry: Any) -> int:
        """By which `reader.exclude` names an episode."""
        return index

    def kept(self) -> list[Any]:
        """While scanning, the entries that `reader.exclude` will leave."""
        excluded = set(self.config.exclude)
        return [
            entry for index, entry in enumerate(self.entries) if self.number(index, entry) not in excluded
        ]

    @contextlib.contextmanager
    def excludable(self, number: int) -> Iterator[None]:
        """Adds to an error the remedy that works for a dataset that was published with the fault."""
        try:
            yield
        except UserError as error:
            if "reader." in str(error):
                raise
            numbers = ",".join(map(str, sorted({*self.config.exclude, number})))
            raise type(error)(f"{error} To go without this episode, set reader.exclude={numbers}") from None

    def name_of(self, file: Path) -> str:
        return os.path.relpath(file, self._folder).replace(os.sep, "/")

    def refuse_split(self) -> None:
        if self.config.split:
            raise UserError(f"{self.path} has no splits. Leave reader.split unset.")

    def skip_unread(self, contents: folders.Contents | None = None) -> None:
        """Lists the files that are not among `files`, but refuses a table of labels that would be lost."""
        if not (contents or self.path.is_dir()):
            return
        read, (present, passed_over) = set(self.files), contents or folders.contents(self.path)
        for path in (each for each in (*present, *passed_over) if each not in read):
            is_labels = path.stem.lower() in ("metadata", "labels") and path.suffix.lower() in _TABLES
            if is_labels and not (self.keys.instruction or self.config.instruction or self.config.sentence):
                raise UserError(
                    f"{path} seems to hold labels, which are not read with the layout {self.layout}. "
                    "Give the instruction as reader.sentence, or set reader.instruction to none."
                )
            self.skipped.setdefault(
                self.name_of(path), passed_over.get(path, "nothing chosen is read from it")
            )

    def __len__(self) -> int:
        return len(self.entries)

    def digest(self) -> str:
        names = sorted(set(map(self.name_of, self.files))) if self.path.is_dir() else []
        return files.digest_value([names, files.digest_files(set(self.files))])

    def describe(self) -> list[str]:
        """What was found and what was skipped, a line each."""
        lines = [f"{self.path}: {self.layout}, {len(self)} episodes."]
        roles = self.keys.by_role()
        if self.config.sentence:
            roles["instruction"] = [*roles["instruction"], "reader.sentence"]
        lines += [f"{role.capitalize()}: {', '.join(keys) or 'none'}." for role, keys in roles.items()]
        return [*lines, *self.notes, *self._skipped_lines()]

    def _skipped_lines(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.skipped.values()):
            names = [name for name, its_reason in self.skipped.items() if its_reason == reason]
            listed = ", ".join(names[:10]) + " and more" * (len(names) > 10)
            yield f"Skipped {len(names)}, as {reason}: {listed}."

    def fullest(self) -> Episode:
        """An episode with actions and state, if any has them."""
        return self[0]

    def _episode(self, index: int) -> Episode:
        where, number = self.locate(self.entries[index]), self.numbers[index]
        with self.excludable(number):
            with files.reading(where):
                episode = self.read(self.entries[index])
            lengths = {len(table) for table in (episode.actions, episode.proprio) if table is not None}
            limits.check_clip_length(max(lengths, default=0), where)
            for text in (*episode.instructions, episode.task):
                sentences.check_length(text, where)
        sentences.check_length(self.config.sentence, "reader.sentence")
        main, *others = (
            (camera, functools.partial(self._checked, episode.view(camera), lengths, where, number))
            for camera in episode.cameras
        )
        return dataclasses.replace(
            episode,
            instructions=episode.instructions or list(filter(None, [self.config.sentence.strip()])),
            fps=self.config.fps or episode.fps,
            images=main[1],
            other_cameras=dict(others),
            actions=self.keys.selections["actions"].take(episode.actions, where),
            proprio=self.keys.selections["proprio"].take(episode.proprio, where),
        )

    def _checked(self, view: Episode, lengths: set[int], where: str, number: int) -> Iterator[Frame]:
        count, shape = 0, None
        with self.excludable(number), files.reading(where, naming=True):
            for count, image in enumerate(view.stream(), start=1):
                frame = np.rot90(as_frame(image), -self.config.rotate // 90)
                limits.check_clip_length(count, view.camera)
                if frame.shape != (shape := shape or frame.shape):
                    raise UserError(
                        f"{view.camera} changes its size at frame {count - 1}. Cut the clip there."
                    )
                yield frame[::-1] if self.config.flip else frame
            if lengths - {count} or not count:
                rows = " and ".join(map(str, sorted(lengths))) or "no"
                raise UserError(
                    f"{view.camera} has {count} frames, but there are {rows} rows of actions or state. "
                    "Give one row per frame."
                )


def episode_from(films: Mapping[str, Film], labels: Iterable[str], **fields: Any) -> Episode:
    """The first film is the main one. Blank and repeated sentences are dropped."""
    (camera, images), *others = films.items()
    instructions = list(dict.fromkeys(filter(None, map(str.strip, labels))))
    return Episode(
        images=images, instructions=instructions, camera=camera, other_cameras=dict(others), **fields
    )


def side_by_side(columns: Sequence[Any]) -> np.ndarray | None:
    """Arrays with a row per frame as one table, or None if there are none."""
    if not columns:
        return None
    return np.hstack([np.asarray(each, np.float32).reshape(len(each), -1) for each in columns])


def _homes(root: Path) -> tuple[str, ...]:
    # The Hub's cache links a snapshot's files to its repository's blobs, and those to blobs that all share.
    repositories = [Path(*root.parts[:place]) for place, part in enumerate(root.parts) if part == "snapshots"]
    homes = [root, *(home / "blobs" for each in repositories for home in (each, each.parent))]
    return tuple(str(home.resolve()).rstrip(os.sep) + os.sep for home in homes)


def file_within(root: Path, name: str, where: object) -> Path:
    """The file that a dataset's metadata names."""
    relative = PurePosixPath(name.replace("\\", "/"))
    # Names typed in a spreadsheet and names on a Mac's disk can spell one accent differently.
    for spelling in (str(relative), *(unicodedata.normalize(form, str(relative)) for form in ("NFC", "NFD"))):
        path = root / spelling
        inside = f"{path.resolve()}{os.sep}".startswith(_homes(root))
        if re.match(r"\w:[/\\]|\w+://", name) or not inside:
            raise UserError(
                f"{where} names {name!r}, which is outside {root}. "
                "Move the file in, and give its relative path."
            )
        if path.is_file():
            return path
    raise UserError(
        f"{where} names {name!r}, but {root / relative} is missing. Restore the file, or mend the name."
    )
