"""The rollout loop, on the host."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ec2_jax.config import Rule
from ec2_jax.envs.engine import AnySetup, Ending, Engine
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.setup import Start
from ec2_jax.errors import NonFiniteError, UserError
from ec2_jax.runtime.blocks import select_episodes

# (state, images, proprio) -> (state, action chunks). The state is a tree of per-episode arrays.
Look = Callable[[Any, np.ndarray, np.ndarray], tuple[Any, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Rollout:
    start: Start
    success: bool | None  # None if the environment did not say.
    first_success: int | None  # Steps taken when the task was first solved.
    best_reward: float | None
    frames: list[np.ndarray] = dataclasses.field(repr=False, compare=False)  # Empty unless filmed.


def roll_out(
    engine: Engine,
    setup: AnySetup,
    starts: Sequence[Start],
    look: Look,
    state: Any,
    *,
    horizon: int,
    rule: Rule,
    films: int,
    advance: Callable[[int], Any],
) -> Iterator[Rollout]:
    """Runs one batch of episodes, rendering only when the policy looks. Films the first `films`.

    An episode leaves the batch as soon as the engine calls it over, as it does a success.
    `advance` is told how many episodes have just ended.
    """
    engine.reset(setup, starts)
    live = np.arange(len(starts))
    solved = np.zeros((len(starts), horizon), bool)
    frames: list[list[np.ndarray]] = [[] for _ in starts]
    stride = setup.film_stride

    def film(slots: np.ndarray) -> None:
        for slot, image in zip(slots, engine.observe(slots)[0], strict=True):
            frames[slot].append(image)

    def play(slots: np.ndarray, first: int, actions: np.ndarray) -> None:
        if actions.size:
            solved[slots, first : first + actions.shape[1]] = engine.step(slots, actions)

    step = 0
    while step < horizon and len(live):
        state, actions = look(state, *engine.observe(live))
        actions = as_chunks(actions, len(live), setup.action_size)[:, : horizon - step]
        end, filmed = step + actions.shape[1], live < films
        play(live[~filmed], step, actions[~filmed])
        if filmed.any():  # These also stop between looks, so that a film is smooth whatever the chunk.
            stops = [step, *(each for each in range(step + 1, end) if each % stride == 0), end]
            for first, last in itertools.pairwise(stops):
                if first % stride == 0:
                    film(live[filmed])
                play(live[filmed], first, actions[filmed, first - step : last - step])
        step = end
        if (done := engine.ended(live, succeeded(solved[live], rule))).any():
            live, state = live[~done], select_episodes(state, ~done)
            advance(int(done.sum()))
    advance(len(live))

    if films:
        film(np.arange(len(starts))[:films])
    endings = engine.endings(np.arange(len(starts)))
    for start, flags, ending, its_frames in zip(starts, solved, endings, frames, strict=True):
        yield judged(start, flags, ending, rule, its_frames)


def judged(start: Start, solved: np.ndarray, ending: Ending, rule: Rule, frames: list[np.ndarray]) -> Rollout:
    first_success = int(solved.argmax()) + 1 if solved.any() else None
    if rule == "last" and ending.solved is not None:
        solved[-1] = ending.solved
    success = bool(succeeded(solved, rule)) if ending.judged else None
    return Rollout(start, success, first_success, ending.best_reward, frames)


def check_finite(finite: np.ndarray) -> None:
    if not finite.all():
        raise NonFiniteError("The policy returned a NaN or infinite action, so there is no score.")


def as_chunks(actions: Any, batch: int, size: int) -> np.ndarray:
    actions = np.asarray(actions, np.float32)
    if actions.ndim not in (2, 3) or (len(actions), actions.shape[-1]) != (batch, size) or not actions.size:
        raise UserError(
            f"The policy returned actions of shape {list(actions.shape)} for {batch} episodes. "
            f"Return [{batch}, {size}], or [{batch}, chunk, {size}]."
        )
    check_finite(np.isfinite(actions))
    return actions.reshape(batch, -1, size)
