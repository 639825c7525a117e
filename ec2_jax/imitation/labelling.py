"""Gives videos the states and actions that they lack, by networks that learn from the demonstrations."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float, Int

from ec2_jax.config import ImitationConfig
from ec2_jax.heads.imitation import chunks_at
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.labellers import FrameReader, Glimpses, InverseDynamics, Moments
from ec2_jax.policy.model import call
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.training.loop import train

Table = Float[np.ndarray, "time value"]

# The frames that are read for the actions after frame 0.
_STATE_WINDOW, _DIRECT_WINDOW = np.arange(-3, 5), np.arange(-1, 3)
_BLOCK = 32
_DISPATCH = 25  # A dispatch holds all its batches, and grids are large.


def label(
    config: ImitationConfig,
    folder: Path,
    demonstrations: Sequence[Demonstration],
    videos: Sequence[Demonstration],
) -> list[Demonstration]:
    """Both have been watched, and the videos share one stride."""
    labeller = _Labeller(config, folder, demonstrations, videos[0].stride)
    has_state = bool(demonstrations[0].proprio.size)
    read = labeller.direct() if config.videos.labeller == "direct" or not has_state else labeller.by_state()

    def labelled(video: Demonstration) -> Demonstration:
        states, actions = read(video)
        actions = actions.reshape(len(states) * video.stride, -1)
        return dataclasses.replace(
            video, proprio=labeller.state.restored(states), actions=labeller.action.restored(actions)
        )

    return list(map(labelled, videos))


class _Scale:
    def __init__(self, tables: Sequence[Table]) -> None:
        rows = np.concatenate(tables)
        self._mean, self._deviation = rows.mean(0), np.maximum(rows.std(0), 1e-6)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((values - self._mean) / self._deviation).astype(np.float32)

    def restored(self, values: np.ndarray) -> np.ndarray:
        return (self._mean + self._deviation * values).astype(np.float32)


class _Labeller:
    def __init__(
        self, config: ImitationConfig, folder: Path, shown: Sequence[Demonstration], stride: int
    ) -> None:
        self._config, self._folder, self._shown, self._stride = config, folder, shown, stride
        self.state, self.action = _Scale([d.proprio for d in shown]), _Scale([d.actions for d in shown])
        self._states = self.state(np.concatenate([each.proprio for each in shown]))
        chunks = [chunks_at(each.actions, np.arange(len(each.actions)), stride)[0] for each in shown]
        self._actions = self.action(np.concatenate(chunks)).reshape(len(self._states), -1)
        self._grids = np.concatenate([each.grids for each in shown])  # type: ignore[arg-type]

    def direct(self) -> Callable[[Demonstration], list[Table]]:
        targets, windows = np.hstack([self._states, self._actions]), self._windows(_DIRECT_WINDOW)
        reader = self._trained(
            FrameReader(targets.shape[1]),
            "actions",
            lambda rows, _: Glimpses(self._grids[windows[rows]], targets[rows]),
        )
        return lambda video: np.hsplit(reader(_around(video.grids, _DIRECT_WINDOW)), [self._states.shape[1]])

    def by_state(self) -> Callable[[Demonstration], list[Table]]:
        """Every frame teaches where the robot is, and states teach actions far sooner than frames would."""
        reader = self._trained(
            FrameReader(self._states.shape[1]),
            "states",
            lambda rows, _: Glimpses(self._grids[rows, None], self._states[rows]),
        )
        numbers = {task: n for n, task in enumerate(dict.fromkeys(each.task for each in self._shown), 1)}
        tasks = np.concatenate([np.full(len(each.actions), numbers[each.task]) for each in self._shown])
        windows, both = self._windows(_STATE_WINDOW), np.stack([self._states, reader(self._grids[:, None])])

        def moments(rows: np.ndarray, rng: np.random.Generator) -> Moments:
            estimated = rng.integers(2, size=(len(rows), 1))
            return Moments(both[estimated, windows[rows]], tasks[rows], self._actions[rows])

        dynamics = self._trained(InverseDynamics(self._actions.shape[1], len(numbers)), "actions", moments)

        def read(video: Demonstration) -> list[Table]:
            states = reader(_around(video.grids, np.zeros(1, int)))
            task = np.full(len(states), numbers.get(video.task, 0))
            return [states, dynamics(_around(states, _STATE_WINDOW), task)]

        return read

    def _windows(self, window: np.ndarray) -> Int[np.ndarray, "step frame"]:
        """The demonstrations' rows, as far apart as a video's frames."""
        lengths = [len(each.actions) for each in self._shown]
        episodes = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        return np.concatenate([_around(rows, self._stride * window) for rows in episodes])

    def _trained(self, module: nn.Module, name: str, batch: Callable[..., Any]) -> Callable[..., Table]:
        variables = train(
            module,
            lambda rng, size: batch(rng.integers(len(self._states), size=size), rng),
            dataclasses.replace(self._config.videos.training, log_every=_DISPATCH),
            seed=self._config.seed,
            folder=self._folder / name,
            description=f"Learning to read {name} from videos",
        )
        return functools.partial(in_blocks, functools.partial(call, module, "__call__", variables), _BLOCK)


def _around(table: Any, window: np.ndarray) -> np.ndarray:
    return table[(np.arange(len(table))[:, None] + window).clip(0, len(table) - 1)]
