"""Each frame's backbone features, memory-mapped, and their fixed whitening."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ec2_jax.data.episodes import Episode

_FRAMES_PER_CALL = 128
_ROWS_PER_PASS = 8192
_WHITENING_ROWS = 2**16  # More frames than this are thinned evenly.


@dataclasses.dataclass(frozen=True)
class Clip:
    """One camera's view of an episode, without its pixels."""

    index: int  # In its dataset.
    id: str
    first_row: int
    length: int
    fps: float | None
    content: int  # A hash of the frames of its episode's main camera.
    instructions: list[str]
    task: str
    camera: str
    dataset: int = 0  # Among those that are mixed.

    @property
    def held_out(self) -> bool:
        return is_held_out(self.content)

    @property
    def rows(self) -> Int[np.ndarray, "time"]:
        return self.first_row + np.arange(self.length)


def is_held_out(content: int) -> bool:
    """By content, so that a clip is on the same side in every dataset, stage and seed."""
    return content % 100 < 15


class ContentHash:
    """Of the frames that are added to it."""

    def __init__(self, frames: Iterable[np.ndarray] = ()) -> None:
        self._digest = hashlib.sha256()
        for frame in frames:
            self.add(frame)

    def add(self, frame: np.ndarray) -> None:
        self._digest.update(frame.data)

    def __int__(self) -> int:
        return int.from_bytes(self._digest.digest()[:4]) >> 1


class Features(NamedTuple):
    name: str  # Its folder's, which in the cache stands for all that made it.
    clips: list[Clip]
    rows: Any  # [frame, feature], indexed by an array of rows.
    grids: Any = None  # Each frame's, flattened, if they were kept.

    def digest(self) -> str:
        return self.name


def write_features(
    folder: Path, episodes: Iterable[Episode], encode: Callable[[list[np.ndarray]], tuple[Any, Any]]
) -> None:
    """`encode` gives some frames' features, and their grids or None."""
    clips: list[Clip] = []

    def frames() -> Iterator[np.ndarray]:
        row = 0
        for index, episode in enumerate(episodes):
            content = ContentHash()
            for camera in episode.cameras:
                for frame in episode.view(camera).stream():
                    if camera == episode.camera:
                        content.add(frame)
                    yield frame
                labels = episode.instructions, episode.task, camera
                clips.append(Clip(index, episode.id, row, len(episode), episode.fps, int(content), *labels))
                row += len(episode)

    folder.mkdir()
    stream = frames()
    with (folder / "rows.float32").open("wb") as rows, (folder / "grids.float16").open("wb") as grids:
        while group := list(itertools.islice(stream, _FRAMES_PER_CALL)):
            features, grid = encode(group)
            rows.write(features.astype(np.float32).tobytes())
            if grid is not None:
                grids.write(grid.astype(np.float16).tobytes())
    (folder / "clips.json").write_text(json.dumps([dataclasses.asdict(clip) for clip in clips]))


def read_features(folder: Path) -> Features:
    clips = [Clip(**fields) for fields in json.loads((folder / "clips.json").read_text())]
    frames = sum(clip.length for clip in clips)
    tables = [
        np.memmap(path, path.suffix[1:], "r").reshape(frames, -1)
        for path in (folder / "rows.float32", folder / "grids.float16")
        if path.stat().st_size
    ]
    return Features(folder.name, clips, *tables)


class _Joined:
    """Several memory-mapped tables, end to end."""

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        self._tables, self.firsts = tables, np.cumsum([0, *map(len, tables)])
        self.shape = int(self.firsts[-1]), tables[0].shape[1]

    def __getitem__(self, rows: Int[np.ndarray, "row"]) -> Float[np.ndarray, "row feature"]:
        found = np.empty((len(rows), self.shape[1]), np.float32)
        for table, first in zip(self._tables, self.firsts, strict=False):
            own = (rows >= first) & (rows < first + len(table))
            found[own] = table[rows[own] - first]
        return found


def join_features(parts: Sequence[Features]) -> Features:
    rows = _Joined([part.rows for part in parts])
    clips = [
        dataclasses.replace(clip, dataset=number, first_row=int(rows.firsts[number]) + clip.first_row)
        for number, part in enumerate(parts)
        for clip in part.clips
    ]
    return Features("+".join(part.name for part in parts), clips, rows)


class Whitening(NamedTuple):
    """Fixed before training, so that completion's targets cannot collapse."""

    mean: Float[np.ndarray, "feature"]
    projection: Float[np.ndarray, "feature latent"]

    def __call__(self, features: Float[np.ndarray, "*batch feature"]) -> Float[np.ndarray, "*batch latent"]:
        return (features - self.mean) @ self.projection


def fit_whitening(features: Features, size: int) -> Whitening:
    """The leading principal components of the clips' frames, each scaled to unit variance."""
    rows = np.concatenate([clip.rows for clip in features.clips])
    rows = rows[:: -(-len(rows) // _WHITENING_ROWS)]
    width = features.rows.shape[1]
    total, products = np.zeros(width), np.zeros((width, width))
    for first in range(0, len(rows), _ROWS_PER_PASS):
        block = features.rows[rows[first : first + _ROWS_PER_PASS]].astype(np.float64)
        total += block.sum(0)
        products += block.T @ block
    mean = total / len(rows)
    variances, axes = np.linalg.eigh(products / len(rows) - np.outer(mean, mean))
    variances, axes = variances[::-1][:size], axes[:, ::-1][:, :size]
    # The floor keeps a direction in which nothing varies from magnifying rounding errors.
    projection = axes / np.sqrt(np.maximum(variances, 1e-6 * variances[0] + 1e-12))
    projection *= np.sign(projection[np.abs(projection).argmax(0), np.arange(projection.shape[1])])
    projection = np.pad(projection, ((0, 0), (0, size - projection.shape[1])))
    return Whitening(mean.astype(np.float32), projection.astype(np.float32))


def write_latents(path: Path, features: Features, whitening: Whitening) -> None:
    shape = (features.rows.shape[0], whitening.projection.shape[1])
    # Not through a memory map, where a full disk ends the process without a word.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for first in range(0, shape[0], _ROWS_PER_PASS):
            rows = np.arange(first, min(first + _ROWS_PER_PASS, shape[0]))
            file.write(whitening(features.rows[rows]).astype("<f4").tobytes())
