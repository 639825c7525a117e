"""Gives videos the states and actions that they lack, by networks that learn from the demonstrations."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Float, Int, UInt8

from ec2_jax.config import ImitationConfig, TrainingConfig
from ec2_jax.data.video import fit_frame
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import chunks_at
from ec2_jax.heads.projections import leading_axes, projected
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.labellers import SIDE, FrameReader, Glimpses, InverseDynamics, Moments
from ec2_jax.imitation.motion_language import MotionLanguage, Scenes
from ec2_jax.policy.model import call
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.training.loop import train

Table = Float[np.ndarray, "time value"]

# The frames that are read for the actions after frame 0.
_OWN_FRAME, _STATE_WINDOW, _DIRECT_WINDOW = np.arange(1), np.arange(-4, 6), np.arange(-1, 3)
_MOST_SHIFT = 6  # In pixels.
_MOST_FRAMES = 20_000  # Of demonstrations, whose pixels are held in memory: 1 GiB for each camera.
_LEAST_STEPS, _STEPS_PER_FRAME = 2000, 4  # Few frames are soon learnt.
_BLOCK = 8
_VIEW_SIZE = 32
_RELATED = 4  # The game takes this many moments from each video: the hard distractors.


class _Labels(NamedTuple):
    """A video's, by frame."""

    states: Table
    actions: Table
    messages: Int[np.ndarray, "time symbol"] | None = None


def label(
    config: ImitationConfig,
    folder: Path,
    demonstrations: Sequence[Demonstration],
    videos: Sequence[Demonstration],
) -> list[Demonstration]:
    """The videos share one stride."""
    every = -(-sum(len(each.actions) for each in demonstrations) // _MOST_FRAMES)
    teacher = _Teacher(config, folder, demonstrations[::every], videos[0].stride)
    shown = np.concatenate([each.actions for each in demonstrations])
    by_state = config.videos.labeller != "direct" and demonstrations[0].proprio.size
    if config.videos.labeller == "language" and not by_state:
        raise UserError(
            "The language of motion needs demonstrations with a state. Prepare them with reader.state, or "
            "set videos.labeller=direct."
        )

    def labelled(video: Demonstration, labels: _Labels) -> Demonstration:
        states, actions, messages = labels
        actions = teacher.action.restored(actions.reshape(len(states) * video.stride, -1))
        # A policy never commands what its examples do not, and no one has tried a label on the robot.
        actions = actions.clip(shown.min(0), shown.max(0))
        return dataclasses.replace(
            video, proprio=teacher.state.restored(states), actions=actions, messages=messages
        )

    return list(map(labelled, videos, (teacher.by_state if by_state else teacher.direct)(videos)))


class _Scale:
    def __init__(self, tables: Sequence[Table]) -> None:
        rows = np.concatenate(tables)
        self._mean, self._deviation = rows.mean(0), np.maximum(rows.std(0), 1e-6)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((values - self._mean) / self._deviation).astype(np.float32)

    def restored(self, values: np.ndarray) -> np.ndarray:
        return (self._mean + self._deviation * values).astype(np.float32)


class _Teacher:
    """The demonstrations' steps in one table, and the labellers that they train."""

    def __init__(
        self, config: ImitationConfig, folder: Path, shown: Sequence[Demonstration], stride: int
    ) -> None:
        self._config, self._folder, self._shown, self._stride = config, folder, shown, stride
        self._lengths = [len(each.actions) for each in shown]
        self.state, self.action = _Scale([d.proprio for d in shown]), _Scale([d.actions for d in shown])
        self._states = self.state(np.concatenate([each.proprio for each in shown]))
        chunks = [chunks_at(each.actions, np.arange(len(each.actions)), stride)[0] for each in shown]
        self._actions = self.action(np.concatenate(chunks)).reshape(len(self._states), -1)

    def direct(self, videos: Sequence[Demonstration]) -> Iterable[_Labels]:
        read = self._frame_reader("actions", _DIRECT_WINDOW, np.hstack([self._states, self._actions]))
        return (_Labels(*np.hsplit(values, [self._states.shape[1]])) for values in read(videos))

    def by_state(self, videos: Sequence[Demonstration]) -> Iterable[_Labels]:
        """Every frame teaches where the robot is, and states teach actions far sooner than frames would."""
        read = self._frame_reader("states", _OWN_FRAME, self._states)([*self._shown, *videos])
        numbers = {task: n for n, task in enumerate(dict.fromkeys(each.task for each in self._shown), 1)}
        tasks = np.concatenate([np.full(len(each.actions), numbers[each.task]) for each in self._shown])
        windows = _windows(self._lengths, self._stride * _STATE_WINDOW)
        true_and_read = np.stack([self._states, np.concatenate(read[: len(self._shown)])])
        read, config = read[len(self._shown) :], self._config.videos

        def moments(rng: np.random.Generator, size: int) -> Moments:
            rows, kinds = rng.integers(len(tasks), size=size), rng.integers(2, size=(size, 1))
            return Moments(true_and_read[kinds, windows[rows]], tasks[rows], self._actions[rows])

        sizes, speaks = (self._actions.shape[1], len(numbers)), config.labeller == "language"
        if speaks:
            scenes, language = _scenes(videos, read), MotionLanguage(config, *sizes)
            dynamics = self._trained(
                language, "messages", lambda *draw: (moments(*draw), scenes(*draw)), config.dynamics
            )
        else:
            dynamics = self._trained(InverseDynamics(*sizes), "actions", moments, config.dynamics)
        for video, states in zip(videos, read, strict=True):
            said = dynamics(_around(states, _STATE_WINDOW), np.full(len(states), numbers.get(video.task, 0)))
            yield _Labels(states, said[1], said[0]) if speaks else _Labels(states, said)

    def _frame_reader(
        self, name: str, window: np.ndarray, targets: Table
    ) -> Callable[[Sequence[Demonstration]], list[Table]]:
        margins = ((0, 0), (0, 0), (_MOST_SHIFT,) * 2, (_MOST_SHIFT,) * 2, (0, 0))
        pixels = np.concatenate([np.pad(_pixels(each), margins, "edge") for each in self._shown])
        windows = _windows(self._lengths, self._stride * window)

        def glimpses(rng: np.random.Generator, size: int) -> Glimpses:
            rows, corners = (
                rng.integers(len(targets), size=size),
                rng.integers(2 * _MOST_SHIFT + 1, size=(size, 2)),
            )
            crops = [
                pixels[frames, :, top : top + SIDE, left : left + SIDE]
                for frames, (top, left) in zip(windows[rows], corners, strict=True)
            ]
            return Glimpses(np.stack(crops), (corners - _MOST_SHIFT).astype(np.int32), targets[rows])

        reader = self._trained(FrameReader(targets.shape[1]), name, glimpses, self._config.videos.reading)
        return lambda videos: [
            reader(_around(_pixels(each), window))
            for each in progress_bar("Labelling the videos", len(videos), videos)
        ]

    def _trained(
        self, module: nn.Module, name: str, sample: Callable[..., Any], training: TrainingConfig
    ) -> Callable[..., Any]:
        steps = min(training.steps, max(_LEAST_STEPS, _STEPS_PER_FRAME * len(self._states)))
        training = dataclasses.replace(training, steps=steps)
        description, seed = f"Learning to read {name} from videos", self._config.seed
        variables = train(
            module, sample, training, seed=seed, folder=self._folder / name, description=description
        )
        return functools.partial(in_blocks, functools.partial(call, module, "__call__", variables), _BLOCK)


def _scenes(videos: Sequence[Demonstration], read: Sequence[Table]) -> Callable[..., Scenes]:
    """Draws the game's batches."""

    def narrowed(tables: Callable[[Demonstration], Table]) -> Table:
        rows = np.concatenate(list(map(tables, videos[:: -(-len(videos) // 256)])))
        axes = leading_axes(rows, np.ones(rows.shape[1], np.float32), rows.mean(0), _VIEW_SIZE)
        narrow = np.concatenate([projected(tables(each), axes) for each in videos])
        return _Scale([narrow])(narrow)

    views = narrowed(lambda video: video.features)
    changes = narrowed(lambda video: np.diff(video.features, axis=0, append=video.features[-1:]))
    states, lengths = np.concatenate(read), np.array(list(map(len, read)))
    windows, firsts = _windows(lengths.tolist(), _STATE_WINDOW), np.cumsum(lengths) - lengths

    def scenes(rng: np.random.Generator, size: int) -> Scenes:
        chosen = np.resize(rng.integers(len(videos), size=-(-size // _RELATED)), size)
        rows = firsts[chosen] + rng.integers(lengths[chosen] - 1 + (lengths[chosen] == 1))
        return Scenes(states[windows[rows]], views[rows], changes[rows])

    return scenes


def _windows(lengths: Sequence[int], window: np.ndarray) -> Int[np.ndarray, "step frame"]:
    """The rows around each row, where episodes of these lengths lie end to end."""
    episodes = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return np.concatenate([_around(rows, window) for rows in episodes])


def _pixels(shown: Demonstration) -> UInt8[np.ndarray, "time camera side side 3"]:
    return np.stack([[fit_frame(frame, SIDE, 1.0) for frame in film()] for film in shown.films], axis=1)


def _around(table: np.ndarray, window: np.ndarray) -> np.ndarray:
    return table[(np.arange(len(table))[:, None] + window).clip(0, len(table) - 1)]
