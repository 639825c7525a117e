"""ALOHA's and Mobile ALOHA's HDF5 files, which hold one episode each."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ec2_jax.data import limits
from ec2_jax.data.episodes import Episode, decode_image
from ec2_jax.data.sentences import in_turn
from ec2_jax.data.sources import arrays, hdf5
from ec2_jax.data.sources.base import Source, episode_from, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import choose_keys
from ec2_jax.storage import files

_IMAGES = "observations/images/"
_SENTENCES = [[name] for name in ("language_instruction", "instruction", "language_raw", "task")]


class Aloha(Source):
    layout = "ALOHA"
    entries: list[Path]

    def scan(self) -> None:
        self.refuse_split()
        self.files = hdf5.files_of(self.path)
        self.entries = list(self.files)
        with hdf5.open_hdf5(self.files[0]) as file:
            found = hdf5.datasets(file)
            cameras = [key for key, each in found.items() if key.startswith(_IMAGES) and _is_camera(each)]
            others = {key: each for key, each in found.items() if not key.startswith(_IMAGES)}
            texts = [key for key, each in others.items() if each.dtype.kind in "OS"]
            numbers = {
                key: unlabelled(each.shape[1:]) for key, each in others.items() if arrays.is_table(each)
            }
            self.keys = choose_keys(
                self.config,
                self.files[0],
                cameras=cameras,
                texts=[
                    *texts,
                    *(name for name, value in file.attrs.items() if isinstance(value, str | bytes)),
                ],
                numbers=numbers,
                unreadable=[key for key in found if key not in (*cameras, *texts, *numbers)],
                instruction=_SENTENCES,
                action=[["action", "base_action"]],
                state=[["qpos"]],
            )
        self.skip_unread()

    def locate(self, entry: Path) -> str:
        return str(entry)

    def read(self, entry: Path) -> Episode:
        with hdf5.open_hdf5(entry) as file:
            actions, proprio = (
                side_by_side([arrays.read_rows(hdf5.member(file, key)) for key in keys])
                for keys in (self.keys.action, self.keys.state)
            )
            labels = (
                file.attrs[key] if key in file.attrs else hdf5.member(file, key)[()]
                for key in self.keys.instruction
            )
            sentences = [
                in_turn(
                    text.decode() if isinstance(text, bytes) else text for text in np.ravel(each).tolist()
                )
                for each in labels
            ]
            rate = float(file.attrs.get("fps", file.attrs.get("frame_rate", 0)))
        return episode_from(
            {key: functools.partial(_film, entry, key) for key in self.keys.cameras},
            sentences,
            id=self.name_of(entry),
            fps=rate or None,
            actions=actions,
            proprio=proprio,
        )


def _is_camera(dataset: Any) -> bool:
    """Frames as they are, or a JPEG for each: a padded row of bytes, a string or an array of its own."""
    padded = dataset.ndim == 2 and dataset.dtype == np.uint8
    return arrays.is_film(dataset) or padded or (dataset.ndim == 1 and dataset.dtype.kind in "OS")


def _film(path: Path, key: str) -> Iterator[np.ndarray]:
    with files.reading(path), hdf5.open_hdf5(path) as file:
        frames = hdf5.member(file, key)
        if arrays.is_film(frames):
            yield from arrays.stream(frames, range(len(frames)))
            return
        limits.check_clip_length(len(frames), key)
        # Mobile ALOHA hands RGB frames to OpenCV, which expects BGR, so its JPEGs swap red and blue.
        order = -1 if file.attrs.get("compress") else 1
        for row in range(len(frames)):
            yield decode_image(bytes(frames[row]))[..., ::order]
