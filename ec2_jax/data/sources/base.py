"""What every reader shares: the checks, and the turning of frames upright."""

import abc
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, overload

import numpy as np

from ec2_jax import files
from ec2_jax.config import ReaderConfig
from ec2_jax.data import limits
from ec2_jax.data.episodes import Episode, Film, Frame
from ec2_jax.data.sources.keys import Keys
from ec2_jax.data.video import as_frame
from ec2_jax.errors import UserError


class Episodes(Sequence[Episode]):
    """Episodes in source order, each read when asked for."""

    path: Path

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
        self.skipped: dict[str, str] = {}  # What was left out, and why.
        with files.reading(path):
            self.scan()
        if not self.entries:
            raise UserError(f"{path} has no episodes to read. Skipped: {self.skipped or 'nothing'}.")

    @abc.abstractmethod
    def scan(self) -> None: ...

    @abc.abstractmethod
    def read(self, entry: Any) -> Episode: ...

    @abc.abstractmethod
    def locate(self, entry: Any) -> str:
        """The file and row, as an error names them."""

    def __len__(self) -> int:
        return len(self.entries)

    def digest(self) -> str:
        names = (
            sorted({str(path.relative_to(self.path)) for path in self.files}) if self.path.is_dir() else []
        )
        return files.digest_value([names, files.digest_files(set(self.files))])

    def describe(self) -> list[str]:
        """What was found and what was skipped, a line each."""
        lines = [f"{self.path}: {self.layout}, {len(self)} episodes."]
        lines += [
            f"{role.capitalize()}: {', '.join(keys) or 'none'}." for role, keys in self.keys._asdict().items()
        ]
        for reason in dict.fromkeys(self.skipped.values()):
            names = [name for name, its_reason in self.skipped.items() if its_reason == reason]
            listed = ", ".join(names[:10]) + " and more" * (len(names) > 10)
            lines.append(f"Skipped {len(names)}, as {reason}: {listed}.")
        return lines

    def fullest(self) -> Episode:
        """An episode with actions and state, if any has them."""
        return self[0]

    def _episode(self, index: int) -> Episode:
        where = self.locate(self.entries[index])
        with files.reading(where):
            episode = self.read(self.entries[index])
        lengths = {len(table) for table in (episode.actions, episode.proprio) if table is not None}
        limits.check_clip_length(max(lengths, default=0), where)
        for text in episode.instructions:
            if len(text.split()) > limits.SENTENCE_TOKENS:
                raise UserError(
                    f"{where} has a sentence of {len(text.split())} words. "
                    f"Shorten it to {limits.SENTENCE_TOKENS} tokens."
                )
        main, *others = (
            (camera, functools.partial(self._checked, episode.view(camera), lengths, where))
            for camera in episode.cameras
        )
        return dataclasses.replace(
            episode,
            instructions=episode.instructions or list(filter(None, [self.config.sentence.strip()])),
            fps=self.config.fps or episode.fps,
            images=main[1],
            other_cameras=dict(others),
        )

    def _checked(self, view: Episode, lengths: set[int], where: str) -> Iterator[Frame]:
        count, shape = 0, None
        with files.reading(where, naming=True):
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


def episode_from(films: Mapping[str, Film], sentences: Iterable[str], **fields: Any) -> Episode:
    """The first film is the main one. Blank and repeated sentences are dropped."""
    (camera, images), *others = films.items()
    instructions = list(dict.fromkeys(filter(None, map(str.strip, sentences))))
    return Episode(
        images=images, instructions=instructions, camera=camera, other_cameras=dict(others), **fields
    )


def in_turn(sentences: Iterable[str]) -> str:
    """One sentence from a label per frame. Labels that change are steps of the task, not paraphrases."""
    steps = [text for text, _ in itertools.groupby(filter(None, map(str.strip, sentences)))]
    return ", then ".join(steps)


def side_by_side(columns: Sequence[Any]) -> np.ndarray | None:
    """Arrays with a row per frame as one table, or None if there are none."""
    if not columns:
        return None
    return np.hstack([np.asarray(each, np.float32).reshape(len(each), -1) for each in columns])


def file_within(root: Path, name: str, where: object) -> Path:
    """The file that a dataset's metadata names."""
    relative = PurePosixPath(name.replace("\\", "/"))
    # The Hub's cache keeps a snapshot's files in a folder of blobs beside it.
    homes = [root, *([root.parent.parent / "blobs"] if root.parent.name == "snapshots" else [])]
    # Names typed in a spreadsheet and names on a Mac's disk can spell one accent differently.
    for spelling in (str(relative), *(unicodedata.normalize(form, str(relative)) for form in ("NFC", "NFD"))):
        path = root / spelling
        inside = any(path.resolve().is_relative_to(home.resolve()) for home in homes)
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
