"""Diffusion Policy's zarr replay buffers: `data/KEY` for all steps, and `meta/episode_ends`."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from zarr.errors import ChunkNotFoundError

from ec2_jax.data import decoding
from ec2_jax.data.episodes import Episode, Film
from ec2_jax.data.sentences import in_turn
from ec2_jax.data.sources import arrays, buffers, folders, timing
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import Choices, choose_keys, natural_order
from ec2_jax.errors import UserError

_PUSHT_RATE = 10.0
_MOST_UNFILMED = 10  # Steps. The recorder stops its cameras before it stops logging.
_SENTENCES = [[name] for name in ("language_instruction", "instruction", "language", "task")]


class ReplayBuffer(Source):
    layout = "Diffusion Policy replay buffer"
    entries: list[tuple[int, range]]

    def scan(self) -> None:
        self.refuse_split()
        buffer = self._buffer = buffers.find(self.path)[0]
        self.files = list(filter(Path.is_file, buffer.rglob("*"))) if buffer.is_dir() else [buffer]
        opened, undecodable = buffers.open_arrays(buffer)
        ends = opened.pop(buffers.ENDS)[:].ravel().tolist()
        self._arrays = {
            name.removeprefix("data/"): each for name, each in opened.items() if name[:5] == "data/"
        }
        self._videos = self._find_videos()

        cameras = [key for key, each in self._arrays.items() if arrays.is_film(each)]
        texts = [key for key, each in self._arrays.items() if each.ndim == 1 and each.dtype.kind in "OSTU"]
        numbers = {
            key: unlabelled(each.shape[1:]) for key, each in self._arrays.items() if arrays.is_table(each)
        }
        if undecodable and not cameras and not self._videos:
            key, cause = next(iter(undecodable.items()))
            raise UserError(f"Cannot read {key} of {buffer}: {cause}. Save it with zarr's own codecs.")
        is_pusht = (len(numbers.get("state", ())), len(numbers.get("action", ()))) == (5, 2)
        self.keys = choose_keys(
            self.config,
            buffer,
            cameras=list(dict.fromkeys([*cameras, *self._videos])),
            texts=texts,
            numbers=numbers,
            unreadable=[
                *(key for key in self._arrays if key not in (*cameras, *texts, *numbers)),
                *(name for name in opened if name[:5] != "data/"),
            ],
            instruction=_SENTENCES,
            state=[["state[0:2]"]] if is_pusht else self._states(numbers),
        )
        self.skipped |= {key: f"it cannot be decoded ({cause})" for key, cause in undecodable.items()}
        self._index(ends)
        self._rate = _PUSHT_RATE if is_pusht else None
        if self.entries and "timestamp" in numbers:
            self._rate = timing.clock_rate(arrays.read_rows(self._arrays["timestamp"], self.entries[0][1]))
        self.files += [path for number, _ in self.kept() for path in self._videos_of(number).values()]
        self.skip_unread(folders.contents(buffer.parent) if self._videos else None)

    def _states(self, numbers: Mapping[str, list[str]]) -> Choices:
        """A simulator's `state` often holds the objects too, and nothing in a buffer names its values."""
        is_wide = "state" in numbers and len(numbers["state"]) > len(numbers.get("action", ()))
        if is_wide and not self.config.state and "agent_pos" not in numbers:
            raise UserError(
                f"{self._buffer} has a state of {len(numbers['state'])} values, more than its action, and "
                "does not say whether some are an object's. Set reader.state to state if all are the robot's "
                "own, to a slice such as state[0:2], or to none."
            )
        return [["agent_pos"]]

    def _find_videos(self) -> dict[str, str]:
        """A real robot's cameras, under upstream's names, with each one's file name."""
        names = {path.name for path in self._buffer.parent.glob("videos/[0-9]*/[!.]*.mp4")}
        return {f"camera_{Path(name).stem}": name for name in sorted(names, key=natural_order)}

    def _videos_of(self, number: int) -> dict[str, Path]:
        filmed = [key for key in self.keys.cameras if key not in self._arrays]
        with self.excludable(number):
            return {
                key: file_within(self._buffer.parent, f"videos/{number}/{self._videos[key]}", self._buffer)
                for key in filmed
            }

    def _index(self, ends: list[int]) -> None:
        self.entries = []
        for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if end < start:
                raise UserError(
                    f"{buffers.ENDS} of {self._buffer} falls from {start} to {end}. "
                    "Give each episode's end as a running total of steps, not its length."
                )
            if end == start:
                self.skipped[f"episode {number}"] = "it has no steps"
            else:
                self.entries.append((number, range(start, end)))
        total, keys = max(ends, default=0), self.keys
        for key in self._arrays.keys() & {*keys.cameras, *keys.instruction, *keys.action, *keys.state}:
            array = self._arrays[key]
            if array.shape[0] > total:
                self.skipped[f"{key}[{total}:]"] = f"{buffers.ENDS} gives these rows to no episode"
            # zarr leaves out a chunk that is all zeros. Of frames, or of many actions, that is a lost file.
            if array.ndim > 1 and (array.ndim > 2 or min(array.chunks) > 1):
                self._arrays[key] = array.with_config({"read_missing_chunks": False})

    def number(self, index: int, entry: tuple[int, range]) -> int:
        return entry[0]

    def locate(self, entry: tuple[int, range]) -> str:
        return f"{self._buffer}, episode {entry[0]}"

    def read(self, entry: tuple[int, range]) -> Episode:
        number, rows = entry
        keys, videos = self.keys, self._videos_of(number)
        for key in (*keys.cameras, *keys.instruction, *keys.action, *keys.state):
            if key not in videos and (length := self._arrays[key].shape[0]) < rows.stop:
                raise UserError(
                    f"{self.locate(entry)} ends at step {rows.stop}, but {key} has only {length}."
                )
        rows = rows[: min((self._filmed_steps(path, len(rows)) for path in videos.values()), default=None)]

        def film(key: str) -> Film:
            if key not in videos:
                return functools.partial(self._stream, key, rows)
            times = np.arange(len(rows)) / self._step_rate()
            tolerance = 0.5 / timing.header(videos[key]).rate + 1e-6
            return functools.partial(decoding.decode_moments, videos[key], times, tolerance)

        def column(key: str) -> np.ndarray:
            with self._whole(key):
                return arrays.read_rows(self._arrays[key], rows)

        labels = (
            [t.decode() if isinstance(t, bytes) else t for t in column(key).tolist()]
            for key in keys.instruction
        )
        actions, proprio = (side_by_side(list(map(column, own))) for own in (keys.action, keys.state))
        return episode_from(
            {key: film(key) for key in keys.cameras},
            map(in_turn, labels),
            id=str(number),
            fps=self._rate,
            actions=actions,
            proprio=proprio,
        )

    def _stream(self, key: str, rows: range) -> Iterator[np.ndarray]:
        with self._whole(key):
            yield from arrays.stream(self._arrays[key], rows)

    @contextlib.contextmanager
    def _whole(self, key: str) -> Iterator[None]:
        try:
            yield
        except ChunkNotFoundError:
            raise UserError(
                f"{self._buffer} lacks a chunk of {key}. Copy it again or, if that chunk was all zeros, "
                "save the array with write_empty_chunks."
            ) from None

    def _step_rate(self) -> float:
        if not (rate := self._rate or self.config.fps):
            raise UserError(
                f"{self._buffer} has no timestamp in seconds, by which to find its steps in its videos. "
                "Set reader.fps to its steps a second."
            )
        return rate

    def _filmed_steps(self, video: Path, steps: int) -> int:
        frames, rate, _ = timing.header(video)
        filmed = int((frames - 0.5) / rate * self._step_rate()) + 1 if frames else steps
        if filmed < steps - _MOST_UNFILMED:
            raise UserError(f"{video} covers only {filmed} of its episode's {steps} steps. Restore the rest.")
        return min(filmed, steps)
