"""Gives videos the states and actions that they lack, by networks that learn from the demonstrations."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float, Int, UInt8

from ec2_jax.config import ImitationConfig, TrainingConfig
from ec2_jax.data.video import fit_frame
from ec2_jax.heads.imitation import chunks_at
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.labellers import SIDE, FrameReader, Glimpses, InverseDynamics, Moments
from ec2_jax.policy.model import call
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.training.loop import train

Table = Float[np.ndarray, "time value"]
Labeller = Callable[[Demonstration], Sequence[Table]]  # A video's states, and its actions by frame.

# The frames that are read for the actions after frame 0.
_OWN_FRAME, _STATE_WINDOW, _DIRECT_WINDOW = np.arange(1), np.arange(-4, 6), np.arange(-1, 3)
_MOST_SHIFT = 6  # In pixels.
_MOST_FRAMES = 20_000  # Of demonstrations, whose pixels are held in memory: 1 GiB for each camera.
_LEAST_STEPS, _STEPS_PER_FRAME = 2000, 4  # Few frames are soon learnt.
_BLOCK = 8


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
    has_state = bool(demonstrations[0].proprio.size)
    read = teacher.by_state() if config.videos.labeller == "state" and has_state else teacher.direct()

    def labelled(video: Demonstration) -> Demonstration:
        states, actions = read(video)
        actions = teacher.action.restored(actions.reshape(len(states) * video.stride, -1))
        # A policy never commands what its examples do not, and no one has tried a label on the robot.
        actions = actions.clip(shown.min(0), shown.max(0))
        return dataclasses.replace(video, proprio=teacher.state.restored(states), actions=actions)

    return list(progress_bar("Labelling the videos", len(videos), map(labelled, videos)))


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
        self.state, self.action = _Scale([d.proprio for d in shown]), _Scale([d.actions for d in shown])
        self._states = self.state(np.concatenate([each.proprio for each in shown]))
        chunks = [chunks_at(each.actions, np.arange(len(each.actions)), stride)[0] for each in shown]
        self._actions = self.action(np.concatenate(chunks)).reshape(len(self._states), -1)

    def direct(self) -> Labeller:
        read = self._frame_reader("actions", _DIRECT_WINDOW, np.hstack([self._states, self._actions]))
        return lambda video: np.hsplit(read(video), [self._states.shape[1]])

    def by_state(self) -> Labeller:
        """Every frame teaches where the robot is, and states teach actions far sooner than frames would."""
        read = self._frame_reader("states", _OWN_FRAME, self._states)
        numbers = {task: n for n, task in enumerate(dict.fromkeys(each.task for each in self._shown), 1)}
        tasks = np.concatenate([np.full(len(each.actions), numbers[each.task]) for each in self._shown])
        windows = self._windows(_STATE_WINDOW)
        true_and_read = np.stack([self._states, np.concatenate(list(map(read, self._shown)))])

        def moments(rng: np.random.Generator, size: int) -> Moments:
            rows, kinds = rng.integers(len(tasks), size=size), rng.integers(2, size=(size, 1))
            return Moments(true_and_read[kinds, windows[rows]], tasks[rows], self._actions[rows])

        module = InverseDynamics(self._actions.shape[1], len(numbers))
        dynamics = self._trained(module, "actions", moments, self._config.videos.dynamics)

        def labels(video: Demonstration) -> list[Table]:
            states = read(video)
            task = np.full(len(states), numbers.get(video.task, 0))
            return [states, dynamics(_around(states, _STATE_WINDOW), task)]

        return labels

    def _frame_reader(
        self, name: str, window: np.ndarray, targets: Table
    ) -> Callable[[Demonstration], Table]:
        margins = ((0, 0), (0, 0), (_MOST_SHIFT,) * 2, (_MOST_SHIFT,) * 2, (0, 0))
        pixels = np.concatenate([np.pad(_pixels(each), margins, "edge") for each in self._shown])
        windows = self._windows(window)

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
        return lambda video: reader(_around(_pixels(video), window))

    def _windows(self, window: np.ndarray) -> Int[np.ndarray, "step frame"]:
        """The demonstrations' rows, as far apart as a video's frames."""
        lengths = [len(each.actions) for each in self._shown]
        episodes = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        return np.concatenate([_around(rows, self._stride * window) for rows in episodes])

    def _trained(
        self, module: nn.Module, name: str, sample: Callable[..., Any], training: TrainingConfig
    ) -> Callable[..., Table]:
        steps = min(training.steps, max(_LEAST_STEPS, _STEPS_PER_FRAME * len(self._states)))
        training = dataclasses.replace(training, steps=steps)
        description, seed = f"Learning to read {name} from videos", self._config.seed
        variables = train(
            module, sample, training, seed=seed, folder=self._folder / name, description=description
        )
        return functools.partial(in_blocks, functools.partial(call, module, "__call__", variables), _BLOCK)


def _pixels(shown: Demonstration) -> UInt8[np.ndarray, "time camera side side 3"]:
    return np.stack([[fit_frame(frame, SIDE, 1.0) for frame in film()] for film in shown.films], axis=1)


def _around(table: np.ndarray, window: np.ndarray) -> np.ndarray:
    return table[(np.arange(len(table))[:, None] + window).clip(0, len(table) - 1)]
