"""The one rollout loop."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from ec2_jax.config import Rule
from ec2_jax.envs.engine import Engine
from ec2_jax.envs.setup import Setup, Start
from ec2_jax.envs.tasks import ACTION_SIZE
from ec2_jax.errors import NonFiniteError, UserError

# (state, images, proprio) -> (state, action chunks). The state is a tree of per-episode arrays.
Look = Callable[[Any, np.ndarray, np.ndarray], tuple[Any, np.ndarray]]
FILM_STRIDE = 8  # A film keeps at most one frame per this many steps.


@dataclasses.dataclass(frozen=True)
class Rollout:
    start: Start
    success: bool
    first_success: int | None  # Steps taken when the task was first solved.
    frames: list[np.ndarray] = dataclasses.field(repr=False, compare=False)  # Empty unless filmed.


def succeeded(solved: Bool[np.ndarray, "time"], rule: Rule) -> bool:
    return bool(solved.any() if rule == "any" else solved[-1])


def roll_out(
    engine: Engine,
    setup: Setup,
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

    Under the any-step rule an episode leaves the batch once it is solved. `advance` is told
    how many episodes have just ended.
    """
    engine.reset(setup, starts)
    live = np.arange(len(starts))
    solved = np.zeros((len(starts), horizon), bool)
    frames: list[list[np.ndarray]] = [[] for _ in starts]

    def film(slots: np.ndarray, images: np.ndarray) -> None:
        for slot, image in zip(slots, images, strict=True):
            if slot < films:
                frames[slot].append(image.copy())

    step = next_filmed = 0
    while step < horizon and len(live):
        images, proprio = engine.observe(live)
        if step >= next_filmed:
            film(live, images)
            next_filmed += FILM_STRIDE
        state, actions = look(state, images, proprio)
        actions = as_chunks(actions, len(live))[:, : horizon - step]
        solved[live, step : step + actions.shape[1]] = engine.step(live, actions)
        step += actions.shape[1]
        if rule == "any" and (done := np.asarray(solved[live].any(1))).any():
            live, state = live[~done], select_episodes(state, ~done)
            advance(int(done.sum()))
    advance(len(live))

    if len(filmed := np.arange(len(starts))[:films]):
        film(filmed, engine.observe(filmed)[0])
    for start, flags, its_frames in zip(starts, solved, frames, strict=True):
        yield Rollout(
            start, succeeded(flags, rule), int(flags.argmax()) + 1 if flags.any() else None, its_frames
        )


def select_episodes(state: Any, chosen: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[chosen], state)


def as_chunks(actions: Any, batch: int) -> np.ndarray:
    actions = np.asarray(actions, np.float32)
    if (
        actions.ndim not in (2, 3)
        or (len(actions), actions.shape[-1]) != (batch, ACTION_SIZE)
        or not actions.size
    ):
        raise UserError(
            f"The policy returned actions of shape {list(actions.shape)} for {batch} episodes. "
            f"Return [{batch}, {ACTION_SIZE}], or [{batch}, chunk, {ACTION_SIZE}]."
        )
    if not np.isfinite(actions).all():
        raise NonFiniteError("The policy returned a NaN or infinite action, so there is no score.")
    return actions.reshape(batch, -1, ACTION_SIZE)
