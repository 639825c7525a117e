"""`ec2_jax.evaluate`: scores a policy, or any batched function, in simulation."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ec2_jax import hosts
from ec2_jax.analysis.statistics import wilson_interval
from ec2_jax.config import DemonstrationConfig, Rule, from_dict
from ec2_jax.data.video import Video, encode_mp4
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.pool import renderer
from ec2_jax.envs.rollout import Look, Rollout, as_chunks, roll_out, select_episodes
from ec2_jax.envs.setup import Purpose, Setup, Start, simulator_versions
from ec2_jax.envs.tasks import TASKS, check_engine
from ec2_jax.errors import UserError, check_choice
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.model import Instruction
from ec2_jax.policy.streaming import Policy
from ec2_jax.progress import progress_bar
from ec2_jax.stages.configs import ScoringConfig

Function = Callable[[np.ndarray, np.ndarray], Any]


class MismatchWarning(UserWarning):
    """A policy is being scored under conditions that it was not fitted on."""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    setup: Setup
    seed: int
    engine: str
    renderer: str
    horizon: int
    rule: Rule
    mismatches: list[str]
    episodes: list[Rollout] = dataclasses.field(repr=False)
    instructions: list[str] = dataclasses.field(repr=False)  # Each episode's, in words.

    @property
    def success_rate(self) -> float:
        return sum(episode.success for episode in self.episodes) / len(self.episodes)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the success rate."""
        return wilson_interval(sum(episode.success for episode in self.episodes), len(self.episodes))

    def films(self) -> list[bytes]:
        """The filmed episodes as MP4."""
        rate = self.setup.suite.control_rate / self.setup.suite.film_stride
        return [encode_mp4(each.frames, rate) for each in self.episodes if each.frames]

    def record(self) -> dict[str, Any]:
        """As results.json holds it."""
        names = "seed", "engine", "renderer", "horizon", "rule", "mismatches"
        protocol = {name: getattr(self, name) for name in names}
        episodes = [
            {
                "start": each.start.index,
                "instruction": words,
                "success": each.success,
                "first_success": each.first_success,
            }
            for each, words in zip(self.episodes, self.instructions, strict=True)
        ]
        scores = {"success_rate": self.success_rate, "interval": self.interval}
        return {**dataclasses.asdict(self.setup), **protocol, **scores, "episodes": episodes}


def evaluate(
    policy: Policy | Function,
    task: str,
    episodes: int = 50,
    seed: int = 0,
    engine: str = "mujoco",
    *,
    text: str | None = None,
    video: Video | None = None,
    camera: str | None = None,
    horizon: int | None = None,
    rule: Rule | None = None,
    image_size: int | None = None,
    starts_from: str | None = None,
    workers: int = 0,
    batch_size: int = 256,
    films: int = 0,
) -> Evaluation:
    """Rolls a policy out. What is left out is the policy's own, or else the task's.

    A function `(images, proprio) -> actions` may stand in for a policy. It returns one action
    per episode, or a chunk of them. `workers` and `batch_size` change no outcome. The first
    `films` episodes keep their frames.
    """
    protocol = {
        "episodes": episodes,
        "engine": engine,
        "horizon": horizon,
        "rule": rule,
        "batch_size": batch_size,
    }
    protocol = {name: value for name, value in protocol.items() if value is not None}
    config = from_dict(ScoringConfig, {"seed": seed, "workers": workers, "evaluation": protocol})
    view = {"camera": camera, "image_size": image_size, "starts_from": starts_from}
    view = {name: value for name, value in view.items() if value is not None}
    if horizon == 0:  # In a config, 0 stands for the task's own.
        raise UserError("horizon must be greater than 0. Leave it out for the task's own.")
    if isinstance(policy, Policy):
        given = None if text is None and video is None else [policy.batched.instruction(text, video)]
        return score(policy.batched, own_setup(policy.batched, task, **view), config, given, films)
    if not callable(policy) or text is not None or video is not None:
        raise UserError(
            "Pass what load_policy returns, or a function (images, proprio) -> actions with no text or video."
        )
    return score(policy, _setup(task, view), config, None, films)


def score(
    policy: BatchedPolicy | Function,
    setup: Setup,
    config: ScoringConfig,
    instructions: Sequence[Instruction] | None = None,
    films: int = 0,
) -> Evaluation:
    """Episodes take turns through `instructions`, which default to the policy's own for the task."""
    protocol, seed = config.evaluation, config.seed
    check_engine(setup.task, protocol.engine)
    horizon, rule = setup.suite.protocol(protocol)
    setup = dataclasses.replace(setup, protocol=protocol.protocol)
    starts = [Start(Purpose.EVALUATION, seed, index) for index in range(protocol.episodes)]
    look: Look
    if isinstance(policy, BatchedPolicy):
        instructions = instructions or own_instructions(policy, setup.task)
        mismatches = _mismatches(policy, setup)
        turns = np.arange(len(starts)) % len(instructions)
        look, state = policy.look, select_episodes(policy.init(instructions), turns)
        words = [_in_words(instructions[turn], turn) for turn in turns.tolist()]
    else:
        look, state = _steady_batch(policy, setup.suite.action_size), np.arange(len(starts))
        mismatches, words = [], [""] * len(starts)
    for mismatch in mismatches:
        warnings.warn(mismatch, MismatchWarning, stacklevel=3)

    rollouts: list[Rollout] = []
    own = hosts.share(len(starts))
    with (
        open_engine(protocol.engine, config.workers, min(protocol.batch_size, len(starts))) as engine,
        progress_bar(f"Evaluating {setup.task}", len(own), disable=not hosts.is_leader()) as bar,
    ):
        for first in own[:: protocol.batch_size]:
            batch = slice(first, min(first + protocol.batch_size, own.stop))
            rollouts += roll_out(
                engine,
                setup,
                starts[batch],
                look,
                select_episodes(state, batch),
                horizon=horizon,
                rule=rule,
                films=max(films - first, 0),
                advance=bar.update,
            )
    outcomes = itertools.chain(*hosts.gather([(each.success, each.first_success) for each in rollouts]))
    frames = {each.start: each.frames for each in rollouts}
    rollouts = [
        Rollout(start, success, first, frames.get(start, []))
        for start, (success, first) in zip(starts, outcomes, strict=True)
    ]
    return Evaluation(setup, seed, protocol.engine, renderer(), horizon, rule, mismatches, rollouts, words)


def own_setup(policy: BatchedPolicy, task: str, **changes: Any) -> Setup:
    """The camera, image size and starts of the policy's demonstrations, but for `changes`."""
    card = policy.card
    check_choice("task", task, TASKS)
    suite = TASKS[task].suite
    if card.other_cameras:
        raise UserError(
            f"The policy needs {len(card.cameras)} cameras, and a simulation shows one. Fit it on one."
        )
    if (card.action_size, card.proprio_size) != (suite.action_size, suite.proprio_size):
        raise UserError(
            f"The policy has {card.action_size} actions and {card.proprio_size} proprioceptive values, but "
            f"{task} has {suite.action_size} and {suite.proprio_size}. Fit it on {suite.name} demonstrations."
        )
    starts_from = card.simulator.get("starts_from", "") if task in policy.instructions else ""
    # A LeRobot dataset calls the camera `left` observation.images.left.
    own = {
        "camera": card.camera.rpartition(".")[2],
        "image_size": card.image_shape[0],
        "starts_from": starts_from,
    }
    return _setup(task, own | changes)


def _setup(task: str, view: dict[str, Any]) -> Setup:
    checked = from_dict(DemonstrationConfig, view)
    return Setup(task, checked.camera, checked.image_size, checked.starts_from)


def own_instructions(policy: BatchedPolicy, task: str) -> list[Instruction]:
    if task not in policy.instructions:
        raise UserError(
            f"The policy was fitted on {', '.join(policy.instructions)}, not on {task}. "
            f"To try it there anyway, give it a {policy.card.modality} instruction."
        )
    return policy.instructions[task]


def _in_words(instruction: Instruction, turn: int) -> str:
    return instruction if isinstance(instruction, str) else f"video {turn}"


def _mismatches(policy: BatchedPolicy, setup: Setup) -> list[str]:
    card = policy.card
    task = setup.task if setup.task in policy.instructions else ", ".join(policy.instructions)
    versions = {
        f"{name} version": (card.simulator.get(name), now)
        for name, now in simulator_versions(setup.suite).items()
    }
    conditions = {
        "task": (task, setup.task),
        "camera": (card.camera.rpartition(".")[2], setup.camera),
        "image size": (card.image_shape[:2], (setup.image_size,) * 2),
        "renderer": (card.simulator.get("renderer", renderer()), renderer()),
        "control rate": (card.fps, setup.suite.control_rate),
        **(versions if card.simulator else {"data from": ("outside this simulator", setup.suite.name)}),
    }
    return [
        f"The policy was fitted with {name} {fitted}, but is scored with {now}."
        for name, (fitted, now) in conditions.items()
        if fitted != now
    ]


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
