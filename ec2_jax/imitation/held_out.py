"""With no simulator for the robot: a policy's action error on episodes that it was not fitted on."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.config import ImitationConfig
from ec2_jax.data.video import spanning_indices
from ec2_jax.heads.imitation import Examples, Imitation
from ec2_jax.imitation.adaptation import adapt
from ec2_jax.imitation.examples import make_examples
from ec2_jax.imitation.fitting import train_head
from ec2_jax.imitation.selection import Lessons
from ec2_jax.methods.controls import ProprioAlone
from ec2_jax.policy.model import Model, call
from ec2_jax.runtime.blocks import in_blocks

_LOG = logging.getLogger(__name__)
_BLOCK = 256
_STILL = 1e-6  # The deviation of an action that does not vary.
_FAR = 0.5  # Deviations beyond the range, on average.
LABELS = {
    "policy": "The policy's recipe",
    "wrong_camera": "The same, shown the frames of another episode",
    "proprio": "A head on proprioception alone",
    "repeat": "Repeating the last action",
}


def held_out_errors(config: ImitationConfig, model: Model, lessons: Lessons, folder: Path) -> Outcome:
    """Fits heads without the held-out episodes. The exported policy still learns from all the chosen."""
    everything = [*lessons.chosen, *lessons.spare]
    usable = [lesson.clip for lesson in everything if lesson.clip.length > 1]
    contents = {clip.content for clip in usable if clip.held_out}
    unseen = bool(contents)
    # One set of ten in five has no held-out episode. The next by the same hash then stands in.
    contents = contents or {clip.content for clip in sorted(usable, key=lambda clip: clip.content % 100)[:1]}
    tested = [index for index, lesson in enumerate(everything) if lesson.clip.content in contents]
    fitted = [index for index in range(len(lessons.chosen)) if index not in tested]
    if not tested or not fitted:
        return Outcome({}, {}, [Section("Held-out episodes", "There are too few episodes to hold one out.")])

    card, demonstrations = lessons.card, [lesson.demonstration for lesson in everything]
    rest = lessons._replace(chosen=[everything[index] for index in fitted])
    model = adapt(config, model, rest, folder / "held-out-adaptation")
    _, examples = make_examples(model, card, demonstrations, fitted, config.seed)
    test = _scored([examples[index] for index in tested])

    heads = {"policy": card.head}
    if card.proprio_size:
        scale = card.head.proprio_scale or 1.0
        heads["proprio"] = dataclasses.replace(card.head, proprio_scale=scale, **ProprioAlone.head)
    guesses = {}
    for name, head in heads.items():
        variables = train_head(
            config,
            head,
            [examples[i] for i in fitted],
            [demonstrations[i].task for i in fitted],
            folder=folder / name,
            description=f"Fitting without the held-out episodes ({name})",
        )
        act = functools.partial(call, Imitation(head, card.action_size), "act", variables)
        guesses[name] = in_blocks(act, _BLOCK, test.inputs, np.arange(len(test.actions))[:, None])
        if name == "policy":
            misled = [
                _with_camera_of(examples[fitted[n % len(fitted)]], examples[i]) for n, i in enumerate(tested)
            ]
            guesses["wrong_camera"] = in_blocks(
                act, _BLOCK, _scored(misled).inputs, np.arange(len(test.actions))[:, None]
            )
    guesses["repeat"] = np.concatenate([examples[index].actions[:-1, :1] for index in tested])

    errors = {name: np.abs(guess - test.actions)[test.valid].mean(0) for name, guess in guesses.items()}
    action = variables["constants"]["action"]
    outcome = _outcome(
        errors, np.sqrt(action["variance"]), [everything[i].clip.id for i in tested], len(fitted), unseen
    )
    return Outcome.joined([outcome, _beyond_range(test.actions[:, 0], action, card.action_names)])


def _scored(episodes: Sequence[Examples]) -> Examples:
    """From each one's second step, the first to have a last action, under one instruction."""
    joined = jax.tree.map(lambda *x: np.concatenate([each[1:] for each in x]), *episodes)
    inputs = joined.inputs
    return joined._replace(inputs=inputs._replace(gpt=inputs.gpt[:, 0], prompt=inputs.prompt[:, 0]))


def _with_camera_of(other: Examples, own: Examples) -> Examples:
    """Frames from equally far through. A policy that ignores the camera does as well with these."""
    rows = spanning_indices(len(other.actions), len(own.actions))
    seen = jax.tree.map(lambda table: table[rows], other.inputs)
    return own._replace(inputs=seen._replace(proprio=own.inputs.proprio, prompt=own.inputs.prompt))


def _beyond_range(actions: np.ndarray, fitted: Mapping[str, np.ndarray], names: Sequence[str]) -> Outcome:
    """A policy never leaves the demonstrated range, so such actions swell its error however well it fits."""
    excess = np.abs(actions - actions.clip(fitted["low"], fitted["high"])).mean(0)
    deviations = np.sqrt(fitted["variance"])
    far = np.flatnonzero((excess > _FAR * deviations) & (deviations > _STILL))
    if not (listed := [names[index] if names else f"action {index}" for index in far.tolist()]):
        return Outcome({}, {}, [])
    text = (
        f"The held-out episodes lie well outside the fitted demonstrations' range in: {', '.join(listed)}. "
        "The policy never commands such values. Raise demonstrations.count, or start the robot as they did."
    )
    _LOG.warning("%s", text)
    return Outcome(
        {}, {"held_out_beyond_range": listed}, [Section("Actions that were not demonstrated", text)]
    )


def _outcome(
    errors: dict[str, np.ndarray], deviations: np.ndarray, ids: Sequence[str], fitted: int, unseen: bool
) -> Outcome:
    varying = deviations > _STILL
    if not varying.any():
        return Outcome(
            {}, {}, [Section("Held-out episodes", "No action varies, so there is nothing to predict.")]
        )
    scaled = {name: float((error[varying] / deviations[varying]).mean()) for name, error in errors.items()}
    text = (
        f"Mean absolute error over each chunk of actions, in standard deviations, on {len(ids)} episode(s). "
        f"The heads were fitted on {fitted} others. A low error does not show that the robot will succeed. "
        "If another episode's frames do not raise it, the policy makes no use of the camera. "
    ) + (
        "Pre-training holds these episodes out too."
        if unseen
        else "Pre-training holds none of the episodes out, so it may have seen these frames."
    )
    details = {"episodes": ids, "fitted_on": fitted, "held_out_of_pretraining": unseen}
    return Outcome(
        {f"held_out_error_{name}": error for name, error in scaled.items()},
        {
            "held_out": {
                **details,
                "errors_in_own_units": {name: error.tolist() for name, error in errors.items()},
            }
        },
        [
            Section(
                "Held-out episodes",
                text,
                table=[("Predictor", "Error"), *((LABELS[n], f"{e:.3f}") for n, e in scaled.items())],
            )
        ],
    )
