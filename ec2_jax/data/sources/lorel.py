"""LOReL (Nair et al., 2021), the paper's corpus: `data.hdf5` and `labels.csv`, matched by position."""

import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from ec2_jax.data.episodes import Episode
from ec2_jax.data.sources import arrays, hdf5, tables
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import choose_keys
from ec2_jax.errors import UserError

_LABEL = "text_description"
# Upstream's words, but whole: as substrings they also drop "banana" and "microwave".
_IDLE = re.compile(r"\b(nothing|waves?|waved|waving)\b", re.IGNORECASE)


class Lorel(Source):
    layout = "LOReL"
    entries: list[tuple[int, list[str]]]

    def scan(self) -> None:
        self.refuse_split()
        folder = self.path if self.path.is_dir() else self.path.parent
        data = folder / "data.hdf5" if self.path.is_dir() else self.path
        self.files = [data, file_within(folder, "labels.csv", "LOReL's layout")]
        self._group = hdf5.member(hdf5.open_hdf5(data), "sim")
        self._frames = hdf5.member(self._group, "ims")
        labels = tables.read_table(
            self.files[1], lambda name: name.startswith(_LABEL), "a Text Description column"
        )
        if len(labels.rows) != len(self._frames):
            raise UserError(
                f"{labels.path} has {len(labels.rows)} labels, ending at row {max(labels.rows, default=1)}, "
                f"but {data} has {len(self._frames)} episodes. Give one row for each, in order."
            )
        _check_order(labels)

        cameras = [f"camera_{number}" for number in range(self._frames.shape[-1] // 3)]
        numbers = {
            key: unlabelled(each.shape[2:])
            for key, each in hdf5.datasets(self._group).items()
            if key != "ims"
        }
        self.keys = choose_keys(
            self.config,
            self.path,
            cameras=cameras,
            texts=labels.columns,
            numbers=numbers,
            camera=[cameras],
            instruction=[[_LABEL]],
            action=[["actions"]],
            # In simulation, the arm and its fingers are followed by two mugs, the faucet and the drawer.
            state=[["state[0:9]"]] if len(numbers.get("state", ())) == 15 else (),
        )
        self.entries = []
        for number, row in enumerate(labels.rows):
            sentences = [
                text for text in labels.texts(row, self.keys.instruction) if text.lower() not in ("", "nan")
            ]
            idle = self.keys.instruction and (not sentences or any(map(_IDLE.search, sentences)))
            if idle and not self.config.keep_idle:
                self.skipped[f"episode {number}"] = "the label is idle or blank (see reader.keep_idle)"
            else:
                self.entries.append((number, sentences))
        self.skip_unread()

    def number(self, index: int, entry: tuple[int, list[str]]) -> int:
        return entry[0]

    def locate(self, entry: tuple[int, list[str]]) -> str:
        return f"{self.files[0]}, episode {entry[0]}"

    def read(self, entry: tuple[int, list[str]]) -> Episode:
        number, sentences = entry

        def film(camera: str) -> Iterator[np.ndarray]:
            first = 3 * int(camera.removeprefix("camera_"))
            return (
                frame[..., first : first + 3]
                for frame in arrays.stream(self._frames, range(self._frames.shape[1]), number)
            )

        actions, proprio = (
            side_by_side([hdf5.member(self._group, key)[number] for key in keys])
            for keys in (self.keys.action, self.keys.state)
        )
        films = {camera: functools.partial(film, camera) for camera in self.keys.cameras}
        return episode_from(films, sentences, id=str(number), fps=None, actions=actions, proprio=proprio)


def _check_order(labels: tables.Table) -> None:
    """A sheet that was sorted by another column would label every episode wrongly."""
    numbered = [(row, text) for row in labels.rows for text in labels.texts(row, ["episode_number"])]
    numbers = [(row, int(text)) for row, text in numbered if text.isdecimal()]
    for (_, before), (row, number) in itertools.pairwise(numbers):
        if number <= before:
            raise UserError(
                f"{labels.where(row)} has episode {number} after {before}, but labels go by position. "
                "Sort the rows by Episode Number, or remove that column if their order is right."
            )
