"""A head's batches: the demonstrations' steps, varied into starts and slips that they did not have."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ec2_jax import plugins
from ec2_jax.config import PolicyConfig
from ec2_jax.data.video import spanning_indices
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import (
    Examples,
    Inputs,
    Prompts,
    fit_projections,
    offset_statistics,
    project,
    statistics,
)
from ec2_jax.heads.projections import projected

_LEAST_CORRELATION = 0.6
_MOST_SLOWING = 0.2  # The share of its speed that it loses in a step.
_LEAST_STEPS = 30
_PROMPT_STEPS, _PROMPT_STEPS_OF_A_TASK = 2**13, (16, 1024)  # In all, and a task's least and most.
_CLOSE = 0.6  # In the action's deviations.


class ExampleSampler:
    def __init__(
        self,
        demonstrations: Sequence[Examples],
        prompts: Prompts,
        tasks: Sequence[str],
        head: PolicyConfig,
        speeds: Any = (),
    ) -> None:
        """The examples give row numbers in `prompts`. `speeds` are the actions' gains for `policy.slip`."""
        self._grids = [each.inputs.grid for each in demonstrations] if head.keypoints else []
        light = (each._replace(inputs=each.inputs._replace(grid=None)) for each in demonstrations)
        examples = jax.tree.map(lambda *x: np.concatenate(x), *light)
        self._lengths = np.array([len(each.actions) for each in demonstrations])
        _, numbers, counts = np.unique(tasks, return_inverse=True, return_counts=True)
        steps = _alike_for_each_task(step_tasks := np.repeat(numbers, self._lengths))
        self._prompt_rows = examples.inputs.prompt
        inputs = examples.inputs._replace(prompt=prompts[self._prompt_rows[steps]])
        # What the head leaves out is not copied into every batch.
        unused = {
            name: x[..., :0] for name, x in inputs.vectors().items() if not getattr(head, f"{name}_scale")
        }
        inputs = inputs._replace(**unused)
        used = [x.size for name, x in inputs.vectors().items() if not (head.film and name == "prompt")]
        if not (head.keypoints or any(used)):
            raise UserError(
                "The head has no input. Raise a policy scale, or give demonstrations with a state."
            )
        projections = fit_projections(inputs, step_tasks[steps], head)
        narrow = project(inputs, projections)
        self.statistics = statistics(narrow, examples.actions[:, 0])
        table = prompts[:, : inputs.prompt.shape[-1]]
        table = projected(table, projections["prompt"]) if "prompt" in projections else table
        self._examples = examples._replace(inputs=narrow._replace(prompt=table))
        self.statistics |= {"projections": projections} if projections else {}
        if head.relative and (targets := target_columns(examples.actions[:, 0], inputs.proprio)).any():
            self.statistics["offset"] = offset_statistics(examples.actions, inputs.proprio, targets)

        self._head, self._blend = head, head.blend * plugins.resolve(head, "head").blends
        self._firsts = np.cumsum(self._lengths) - self._lengths
        self._phases = np.concatenate([np.linspace(0, 1, length) for length in self._lengths])
        # Each step's task is a run of `_by_task`.
        self._by_task = np.argsort(numbers, kind="stable")
        self._runs = np.repeat(
            np.stack([np.cumsum(counts) - counts, counts])[:, numbers], self._lengths, axis=1
        )
        self._gains = steering_gains(demonstrations) if head.drift and inputs.proprio.size else np.zeros(0)
        self._steered = np.flatnonzero(self._gains)
        self._speeds = np.asarray(speeds, np.float32)
        self._noises = [
            *(head.view_noise * self._deviation(name) for name in ("frame", "gpt")),
            head.prompt_noise,
        ]

    def sample(self, rng: np.random.Generator, size: int) -> Examples:
        head, (frame, gpt, prompt, proprio, layout, _) = self._head, self._examples.inputs
        rows, prompts = rng.integers(len(proprio), size=size), rng.integers(gpt.shape[1], size=size)
        tables = frame, gpt[:, 0], proprio, layout, self._examples.actions
        parts = [frame[rows], gpt[rows, prompts], proprio[rows], layout[rows], self._examples.actions[rows]]
        if self._blend:
            # Between starts nearly everything changes linearly, which a few examples would not teach.
            one, other = self._same_phase(rng, rows)
            shares = self._blend * rng.standard_normal(size, np.float32)
            for part, table in zip(parts, tables, strict=True):
                part += ((table[one] - table[other]).T * shares).T
        frame, gpt, proprio, layout, actions = parts
        prompt = prompt[self._prompt_rows[rows, prompts]]
        if len(steered := self._steered):
            # An expert never slips, so its demonstrations never show the way back.
            sizes = 2 * head.drift * rng.random((size, 1), np.float32)
            deviations = np.sqrt(self.statistics["action"]["variance"][steered])
            slips = sizes * deviations * rng.standard_normal((size, len(steered)), np.float32)
            proprio[:, steered] += slips / self._gains[steered]
            actions[..., steered] -= slips[:, None] / head.chunk
        if head.slip and proprio.size:
            self._slip(rng, proprio, actions)
        for x, noise in zip((frame, gpt, prompt), self._noises, strict=True):
            if noise:
                x += noise * rng.standard_normal(x.shape, np.float32)
        actions = actions.clip(self.statistics["action"]["low"], self.statistics["action"]["high"])
        inputs = Inputs(frame, gpt, prompt, proprio, layout, self._grids_at(rows) if self._grids else None)
        _, _, valid, messages = self._examples
        return Examples(inputs, actions, valid[rows], None if messages is None else messages[rows])

    def _grids_at(self, rows: np.ndarray) -> np.ndarray:
        episodes = np.searchsorted(self._firsts, rows, "right") - 1
        grids: Any = map(self._grids.__getitem__, episodes)
        steps = (rows - self._firsts[episodes]).tolist()
        return np.array([grid[min(step, len(grid) - 1)] for grid, step in zip(grids, steps, strict=True)])

    def _slip(self, rng: np.random.Generator, proprio: np.ndarray, actions: np.ndarray) -> None:
        """Moves the state and not the frame. A speed then has to bring it back, and a target stays."""
        deviations, speeds = np.sqrt(self.statistics["proprio"]["variance"]), np.flatnonzero(self._speeds)
        sizes = self._head.slip * rng.random((len(proprio), 1), np.float32)
        slips = sizes * deviations * rng.standard_normal(proprio.shape, np.float32)
        proprio += slips
        actions[..., speeds] -= (slips[:, speeds] * self._speeds[speeds])[:, None] / self._head.chunk

    def _deviation(self, name: str) -> float:
        return float(np.sqrt(self.statistics[name]["variance"].mean())) if name in self.statistics else 0.0

    def _same_phase(self, rng: np.random.Generator, rows: np.ndarray) -> Int[np.ndarray, "2 batch"]:
        """Steps as far through two demonstrations of the same task."""
        firsts, counts = self._runs[:, rows]
        chosen = self._by_task[firsts + (rng.random((2, len(rows))) * counts).astype(int)]
        return self._firsts[chosen] + np.rint(self._phases[rows] * (self._lengths[chosen] - 1)).astype(int)


def _alike_for_each_task(tasks: Int[np.ndarray, "step"]) -> Int[np.ndarray, "chosen"]:
    """Equally many steps of each, and few in all, since their prompts are copied out to fit on."""
    by_task = np.split(np.argsort(tasks, kind="stable"), np.cumsum(np.bincount(tasks))[:-1])
    count = int(np.clip(_PROMPT_STEPS // len(by_task), *_PROMPT_STEPS_OF_A_TASK))
    return np.concatenate([steps[spanning_indices(len(steps), count)] for steps in by_task])


def target_columns(
    actions: Float[np.ndarray, "step action"], states: Float[np.ndarray, "step proprio"]
) -> Bool[np.ndarray, "action"]:
    """The actions that the state's value of the same index stays close to."""
    targets = np.zeros(actions.shape[1], bool)
    for index, (action, state) in enumerate(zip(actions.T, states.T, strict=False)):
        targets[index] = np.square(action - state).mean() < _CLOSE**2 * action.var()
    return targets


def steering_gains(demonstrations: Sequence[Examples]) -> Float[np.ndarray, "action"]:
    """How much of each action moves the state's value of the same index by 1 in a step.

    It is 0 unless a change of the action shows at once in that value's speed. Where the robot lags, or the
    action is a target position, the way back from a slip is not this simple.
    """
    changes = np.concatenate([np.diff(each.actions[:-1, 0], axis=0) for each in demonstrations])
    speeds = np.concatenate([np.diff(each.inputs.proprio, axis=0)[:-1] for each in demonstrations])
    accelerations = np.concatenate([np.diff(each.inputs.proprio, 2, axis=0) for each in demonstrations])
    return np.array(list(map(_gain, changes.T, speeds.T, accelerations.T)), np.float32)


def _gain(change: np.ndarray, speed: np.ndarray, acceleration: np.ndarray) -> float:
    if correlation(change, acceleration) <= max(_LEAST_CORRELATION, correlation(change, speed)):
        return 0.0
    causes = np.column_stack([change, np.roll(change, 1), speed])
    at_once, a_step_later, from_speed = np.linalg.lstsq(causes, acceleration)[0]
    # Under an unchanged target position the robot slows down. Under an unchanged speed it does not.
    steers = a_step_later < at_once / 2 and from_speed > -_MOST_SLOWING
    return float(change.std() / acceleration.std()) if steers else 0.0


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    measurable = len(one) >= _LEAST_STEPS and np.ptp(one) and np.ptp(other)
    return float(np.corrcoef(one, other)[0, 1]) if measurable else 0.0
