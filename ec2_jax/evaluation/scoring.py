"""Scores a policy or a function in one setup, in batches and over all the hosts."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ec2_jax.config import SCENE_PERTURBATIONS, Rule, ScoringConfig, perturbations
from ec2_jax.envs.engine import AnySetup, Engine
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.faulty_camera import FaultyCamera
from ec2_jax.envs.gym.engine import open_gym_engine
from ec2_jax.envs.gym.setup import GymSetup
from ec2_jax.envs.pool import renderer
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.tasks import check_engine, check_gymnasium_perturbation
from ec2_jax.errors import UserError
from ec2_jax.evaluation import setups
from ec2_jax.evaluation.outcomes import Evaluation
from ec2_jax.evaluation.rollout import Look, Rollout, as_chunks, roll_out
from ec2_jax.evaluation.scan import roll_out_on_device
from ec2_jax.policy.core import BatchedPolicy, seeded
from ec2_jax.policy.model import Instruction
from ec2_jax.runtime import hosts
from ec2_jax.runtime.blocks import select_episodes
from ec2_jax.runtime.parallel import cores
from ec2_jax.runtime.progress import progress_bar

Function = Callable[[np.ndarray, np.ndarray], Any]


class MismatchWarning(UserWarning):
    """A policy is being scored under conditions that it was not fitted on."""


class _Plan(NamedTuple):
    setup: AnySetup
    engine: str
    renderer: str
    horizon: int
    rule: Rule
    perturbation: str
    batch_size: int
    opened: contextlib.AbstractContextManager[Engine]


def score(
    policy: BatchedPolicy | Function,
    setup: AnySetup,
    config: ScoringConfig,
    instructions: Sequence[Instruction] | None = None,
    films: int = 0,
) -> Evaluation:
    """Episodes take turns through `instructions`, which default to the policy's own for the task."""
    plan = _gym_plan(setup, config) if isinstance(setup, GymSetup) else _task_plan(setup, config)
    starts = [Start(Purpose.EVALUATION, config.seed, index) for index in range(config.evaluation.episodes)]
    actor: Look | BatchedPolicy
    state: Any
    if isinstance(policy, BatchedPolicy):
        instructions = instructions or setups.own_instructions(policy, setup)
        mismatches = setups.mismatches(policy, setup, plan.renderer)
        turns = np.arange(len(starts)) % len(instructions)
        # Gymnasium plays one episode a core, which a larger block would only pad.
        alone = isinstance(setup, GymSetup) and jax.default_backend() == "cpu"
        actor = policy if plan.engine == "warp" else functools.partial(policy.look, block=int(alone))
        state = seeded(select_episodes(policy.init(instructions), turns), config.seed, range(len(starts)))
        words = [_in_words(instructions[turn], turn) for turn in turns.tolist()]
    else:
        actor, state = _steady_batch(policy, setup.action_size), np.arange(len(starts))
        mismatches, words = [], [""] * len(starts)
    for mismatch in mismatches:
        warnings.warn(mismatch, MismatchWarning, stacklevel=3)
    rollouts = _play(plan, starts, actor, state, films)
    return Evaluation(
        plan.setup,
        config.seed,
        plan.engine,
        plan.renderer,
        plan.horizon,
        plan.rule,
        plan.perturbation,
        mismatches,
        rollouts,
        words,
    )


def _task_plan(setup: Setup, config: ScoringConfig) -> _Plan:
    protocol = config.evaluation
    check_engine(setup.task, protocol.engine, protocol.perturbation)
    setup = dataclasses.replace(setup, protocol=protocol.protocol, perturbation=protocol.perturbation)
    size = min(protocol.batch_size, protocol.episodes)
    opened = open_engine(protocol.engine, config.workers, size)
    horizon, rule = setup.suite.protocol(protocol)
    drawn_by = f"{renderer()}+Warp" if protocol.engine == "warp" else renderer()
    return _Plan(setup, protocol.engine, drawn_by, horizon, rule, protocol.perturbation, size, opened)


def _gym_plan(setup: GymSetup, config: ScoringConfig) -> _Plan:
    protocol = config.evaluation
    if (protocol.engine, protocol.protocol) != ("mujoco", "own"):
        raise UserError(f"{setup.task} brings its own physics and protocol. Leave engine and protocol unset.")
    check_gymnasium_perturbation(setup.task, protocol.perturbation)
    if not (limits := list(filter(None, [protocol.horizon, setup.time_limit]))):
        raise UserError(f"{setup.task} has no time limit. Set evaluation.horizon (in Python, horizon=).")
    size = min(config.workers or cores(), protocol.batch_size, protocol.episodes)
    rule = protocol.rule or "any"
    return _Plan(
        setup, "gymnasium", "", min(limits), rule, protocol.perturbation, size, open_gym_engine(size)
    )


def _play(
    plan: _Plan, starts: Sequence[Start], actor: Look | BatchedPolicy, state: Any, films: int
) -> list[Rollout]:
    """Each host plays its share, and gets every outcome."""
    play: Any = roll_out_on_device if isinstance(actor, BatchedPolicy) else roll_out
    rollouts: list[Rollout] = []
    own = hosts.share(len(starts))
    faulty = set(perturbations(plan.perturbation)) - set(SCENE_PERTURBATIONS)
    with (
        plan.opened as engine,
        progress_bar(f"Evaluating {plan.setup.task}", len(own), disable=not hosts.is_leader()) as bar,
    ):
        for first in own[:: plan.batch_size]:
            batch = slice(first, min(first + plan.batch_size, own.stop))
            rollouts += play(
                FaultyCamera(engine, plan.perturbation) if faulty else engine,
                plan.setup,
                starts[batch],
                actor,
                select_episodes(state, batch),
                horizon=plan.horizon,
                rule=plan.rule,
                films=max(films - first, 0),
                advance=bar.update,
            )
    shares = hosts.gather([(each.success, each.first_success, each.best_reward) for each in rollouts])
    frames = {each.start: each.frames for each in rollouts}
    return [
        Rollout(start, success, first, reward, frames.get(start, []))
        for start, (success, first, reward) in zip(starts, itertools.chain(*shares), strict=True)
    ]


def _in_words(instruction: Instruction, turn: int) -> str:
    return instruction if isinstance(instruction, str) else f"video {turn}"


def _steady_batch(function: Function, action_size: int) -> Look:
    """Keeps each episode in its row to the end of its batch, for functions that compile or remember."""
    shown: dict[str, np.ndarray] = {}

    def look(episodes: np.ndarray, images: np.ndarray, proprio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not shown or episodes[0] > shown["episodes"][-1]:
            shown.update(episodes=episodes, images=images, proprio=proprio)
        rows = episodes - shown["episodes"][0]
        shown["images"][rows], shown["proprio"][rows] = images, proprio
        actions = function(shown["images"].copy(), shown["proprio"].copy())
        return episodes, as_chunks(actions, len(shown["episodes"]), action_size)[rows]

    return look
