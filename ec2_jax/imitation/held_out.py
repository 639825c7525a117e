"""With no simulator for the robot: a policy's recipe, tried on episodes that it was not fitted on."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.config import ImitationConfig, PolicyConfig
from ec2_jax.data.video import spanning_indices
from ec2_jax.heads.imitation import Examples, Imitation, Inputs, Prompts
from ec2_jax.imitation import held_out_report as report
from ec2_jax.imitation.adaptation import adapt
from ec2_jax.imitation.fitting import examples_of, train_head
from ec2_jax.imitation.folds import Fold, folds
from ec2_jax.imitation.paths import Actor, StateModel
from ec2_jax.imitation.selection import Lessons
from ec2_jax.methods.controls import ProprioAlone
from ec2_jax.policy.model import Model, call
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.training.loop import Variables

_LOG = logging.getLogger(__name__)
_BLOCK = 256
_MOST_PATHS = 16  # In a fold. A path takes a call of the head for every look.

Act = Callable[[Inputs, np.ndarray], np.ndarray]


def held_out_errors(config: ImitationConfig, model: Model, lessons: Lessons, folder: Path) -> Outcome:
    """Fits heads without the held-out episodes. The exported policy still learns from all the chosen."""
    actions: list[Outcome] = []
    paths: list[dict[str, float]] = []
    ids: list[str] = []
    for number, fold in enumerate(folds(lessons.chosen, lessons.spare)):
        _LOG.info("Checking the policy: training again without %d episode(s).", len(fold.tested))
        trial = _Trial(config, model, lessons, fold, folder / f"fold-{number}")
        actions = actions or trial.action_errors()
        for index, errors in trial.path_errors().items():
            ids.append(trial.clips[index].id)
            paths.append(errors)
    if not actions:
        return Outcome({}, {}, [Section("Held-out episodes", "There are too few episodes to hold one out.")])
    measured = Outcome.joined([report.path_errors(paths, ids), *actions])
    return Outcome.joined([report.camera_verdict(measured.summary), measured])


class _Trial:
    """The recipe, fitted without one fold's tested episodes."""

    def __init__(
        self, config: ImitationConfig, model: Model, lessons: Lessons, fold: Fold, folder: Path
    ) -> None:
        self._config, self._card, self._fold, self._folder = config, lessons.card, fold, folder
        everything = [*lessons.chosen, *lessons.spare]
        self.clips, shown = zip(*everything, strict=True)
        rest = lessons._replace(chosen=[everything[index] for index in fold.fitted])
        model = adapt(config, model, rest, folder / "adaptation")
        videos = [each.demonstration for each in lessons.videos]
        _, self._examples, self._prompts = examples_of(
            config, model, lessons._replace(chosen=everything), fold.fitted, folder
        )
        self._fitted = [self._examples[index] for index in fold.fitted]
        self._taught = [*(shown[index] for index in fold.fitted), *videos]
        self._act, self._variables = self._fit("policy", lessons.card.head)

    def action_errors(self) -> list[Outcome]:
        card, (fitted, tested, lenders) = self._card, self._fold
        episodes = [self._examples[index] for index in tested]
        test = _scored(episodes, self._prompts)
        predictors = {"policy": (self._act, test.inputs)}
        if lenders:
            misled = list(map(_with_camera_of, (self._examples[index] for index in lenders), episodes))
            predictors["wrong_camera"] = self._act, _scored(misled, self._prompts).inputs
        if card.proprio_size:
            scale = card.head.proprio_scale or 1.0
            blind = dataclasses.replace(card.head, proprio_scale=scale, **ProprioAlone.head)
            predictors["proprio"] = self._fit("proprio", blind)[0], test.inputs
        draws = np.arange(len(test.actions))[:, None]
        guesses = {name: in_blocks(act, _BLOCK, inputs, draws) for name, (act, inputs) in predictors.items()}
        guesses["repeat"] = np.concatenate([each.actions[:-1, :1] for each in episodes])

        errors = {name: np.abs(guess - test.actions)[test.valid].mean(0) for name, guess in guesses.items()}
        action, clips = self._variables["constants"]["action"], [self.clips[index] for index in tested]
        ids, unseen = [clip.id for clip in clips], all(clip.held_out for clip in clips)
        return [
            report.action_errors(errors, np.sqrt(action["variance"]), ids, len(fitted), unseen),
            report.beyond_range(test.actions[:, 0], action, card.action_names),
        ]

    def path_errors(self) -> dict[int, dict[str, float]]:
        """By episode and predictor. Empty if the state never changes."""
        if not any(np.diff(each.inputs.proprio, axis=0).any() for each in self._fitted):
            return {}
        robot, (_, tested, lenders) = StateModel(self._fitted), self._fold
        errors = {}
        for place in np.unique(spanning_indices(len(tested), _MOST_PATHS)).tolist():
            episode = self._examples[tested[place]]
            actors = {"policy": self._actor(episode), "repeat": _replaying(episode.actions[:1, 0])}
            if lenders:
                other = self._examples[lenders[place]]
                actors["wrong_camera"] = self._actor(_with_camera_of(other, episode))
                actors["replay"] = _replaying(other.actions[:, 0])
            errors[tested[place]] = {name: robot.error(episode, actor) for name, actor in actors.items()}
        return errors

    def _fit(self, name: str, head: PolicyConfig) -> tuple[Act, Variables]:
        variables = train_head(
            self._config,
            head,
            [*self._fitted, *self._examples[len(self.clips) :]],
            self._prompts,
            [each.task for each in self._taught],
            folder=self._folder / name,
            description=f"Fitting without the held-out episodes ({name})",
            strides=[each.stride for each in self._taught],
        )
        module = Imitation(head, self._card.action_size)
        return functools.partial(call, module, "act", jax.device_put(variables)), variables

    def _actor(self, episode: Examples) -> Actor:
        """The policy, given the episode's frames and the state that it has reached by itself."""
        inputs = _under_one_instruction(episode.inputs, self._prompts)

        def look(step: int, state: np.ndarray) -> np.ndarray:
            seen = jax.tree.map(lambda table: table[step, None], inputs)
            seen = seen._replace(proprio=state[None].astype(np.float32))
            return np.asarray(self._act(seen, np.array([[step]])))[0]

        return look


def _replaying(actions: np.ndarray) -> Actor:
    """Past their end, the last one is held."""
    return lambda step, _: actions[min(step, len(actions) - 1) :]


def _under_one_instruction(inputs: Inputs, prompts: Prompts) -> Inputs:
    return inputs._replace(gpt=inputs.gpt[:, 0], prompt=prompts[inputs.prompt[:, 0]])


def _scored(episodes: Sequence[Examples], prompts: Prompts) -> Examples:
    """From each one's second step, the first to have a last action."""
    joined = jax.tree.map(lambda *x: np.concatenate([each[1:] for each in x]), *episodes)
    return joined._replace(inputs=_under_one_instruction(joined.inputs, prompts))


def _with_camera_of(other: Examples, own: Examples) -> Examples:
    """Frames from equally far through. A policy that ignores the camera does as well with these."""
    rows = spanning_indices(len(other.actions), len(own.actions))
    seen = jax.tree.map(lambda table: table[rows], other.inputs)
    return own._replace(inputs=seen._replace(proprio=own.inputs.proprio, prompt=own.inputs.prompt))
