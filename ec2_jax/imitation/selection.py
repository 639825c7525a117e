"""The demonstrations that a policy is fitted on: recorded, or from a user's datasets."""

import collections
import dataclasses
import logging
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ec2_jax.backbones.features import features_of
from ec2_jax.config import Modality, PolicyConfig
from ec2_jax.data import hub
from ec2_jax.data.episodes import Episode
from ec2_jax.data.features import Clip, Features
from ec2_jax.data.joining import Joiner
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.sentences import wording
from ec2_jax.errors import NonFiniteError, UserError, check_choice
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.policy.core import Card
from ec2_jax.policy.model import Instruction, Model
from ec2_jax.storage import files

_LOG = logging.getLogger(__name__)
_CHUNK_SECONDS, _LONGEST_CHUNK = 0.4, 8
_AMPLE = {"head": "flow", "hidden": (384,) * 3, "keypoints": 32, "relative": True, "steps_factor": 4}
_MOST_SPARES = 50
_RATE_TOLERANCE = 0.03  # A phone's or a webcam's rate differs a little from clip to clip.


class Choice(NamedTuple):
    per_task: int
    tasks: Sequence[str]  # Empty: all of them.
    paths: Sequence[str]  # The sources as the user named them. Empty for recordings.
    settled: Collection[str] = ()  # The head's settings that the user or the method gave.


class Lesson(NamedTuple):
    clip: Clip  # The main camera's.
    demonstration: Demonstration


class Lessons(NamedTuple):
    card: Card
    chosen: list[Lesson]
    spare: list[Lesson]  # Held-out episodes of the same tasks, beyond `demonstrations.count`.
    # Further episodes of a task, to instruct by, where they can be recorded.
    videos: Callable[[str], Dataset] | None = None

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(lesson.demonstration.task for lesson in self.chosen))


def select_lessons(
    sources: Sequence[Dataset], model: Model, head: PolicyConfig, modality: Modality, choice: Choice
) -> Lessons:
    conditions, chosen, spare = _select(sources, choice, model)
    chunk = head.chunk or int(np.clip(round(_CHUNK_SECONDS * (conditions["fps"] or 1e3)), 1, _LONGEST_CHUNK))
    if 0 < head.ample_from <= len(chosen) / len({each.demonstration.task for each in chosen}):
        head = _for_ample_data(head, choice.settled)
    head = dataclasses.replace(head, chunk=chunk)
    return Lessons(
        Card(modality=modality, demonstrations=len(chosen), head=head, **conditions), chosen, spare
    )


def _for_ample_data(head: PolicyConfig, settled: Collection[str]) -> PolicyConfig:
    """Many demonstrations can teach a head to see for itself. Only settings at their defaults change."""
    changes: dict[str, Any] = {
        name: value
        for name, value in _AMPLE.items()
        if name not in settled and getattr(head, name) == getattr(PolicyConfig(), name)
    }
    if not head.frame_scale:  # A head that is meant to be blind stays so.
        changes.pop("keypoints", None)
    listed = ", ".join(f"policy.{name}={value}" for name, value in changes.items())
    _LOG.info("With %d demonstrations a task or more (policy.ample_from): %s.", head.ample_from, listed)
    return dataclasses.replace(head, **changes)


def default_instructions(model: Model, lessons: Lessons, modality: Modality) -> dict[str, list[Instruction]]:
    """An exported policy's own, by task."""

    def own(task: str) -> list[Instruction]:
        examples = [each.demonstration for each in lessons.chosen if each.demonstration.task == task]
        if modality == "text":
            return [text for each in examples for text in each.sentences][:1]  # type: ignore[return-value]
        if not lessons.videos:
            return [each.as_video(model) for each in examples]
        return [model.watch(episode.frames) for episode in lessons.videos(task)]

    return {task: own(task) for task in lessons.tasks}


def _select(
    sources: Sequence[Dataset], choice: Choice, model: Model
) -> tuple[dict[str, Any], list[Lesson], list[Lesson]]:
    """The first `demonstrations.count` episodes of each task, and some held-out ones after them."""
    counts: collections.Counter[str] = collections.Counter()
    first: tuple[str, dict[str, Any]] | None = None
    chosen: list[Lesson] = []
    spare: list[Lesson] = []
    joiner, wanted = Joiner(), set(map(wording, choice.tasks))
    spellings: dict[str, str] = {}  # A task goes by the first one met.
    for dataset in sources:
        features: Features | None = None
        for index, episode in enumerate(dataset):
            if episode.actions is None:
                continue
            # Without a task's name, the sentence says which episodes belong together.
            task = episode.task or next(iter(episode.instructions), "")
            task = spellings.setdefault(wording(task), task)
            counts[task] += 1
            if wanted and wording(task) not in wanted:
                continue
            if features is None:
                features, views = features_of(dataset, model.backbone), collections.defaultdict(list)
                for clip in features.clips:
                    views[clip.index].append(clip)
            is_chosen = counts[task] <= choice.per_task
            if is_chosen or (
                views[index][0].held_out and len(spare) < _MOST_SPARES and not episode.simulator
            ):
                episode = joiner.aligned(episode, dataset)
                first = first or (episode.id, _conditions(episode))
                _check(episode, *first, model)
                rows = {clip.camera: clip.rows for clip in views[index]}
                main, *others = (features.rows[rows[camera]] for camera in episode.cameras)
                proprio = np.zeros((len(main), 0), np.float32) if episode.proprio is None else episode.proprio
                assert episode.actions is not None
                films = [episode.view(camera).stream for camera in episode.cameras]
                demonstration = Demonstration(
                    task, episode.instructions, films, main, proprio, episode.actions, others
                )
                (chosen if is_chosen else spare).append(Lesson(views[index][0], demonstration))

    names = ", ".join(choice.paths)
    if not counts:
        raise UserError(
            f"{names} has no actions, so there is nothing to imitate. Prepare it with reader.action naming "
            "them, or record demonstrations with `prepare --config.record=demonstrations`."
        )
    for task in choice.tasks:
        check_choice(f"task in {names}:", spellings.get(wording(task), task), counts)
    if choice.paths:
        message = (
            "Fitting on %d of the %d episodes that have actions; demonstrations.count sets how many a task."
        )
        _LOG.info(message, len(chosen), counts.total())
        for name, columns in joiner.names.items():
            _LOG.info("The policy's %s, in order: %s.", name, ", ".join(columns))
    assert first
    named = {
        "state_names": tuple(joiner.names.get("proprio", ())),
        "action_names": tuple(joiner.names.get("actions", ())),
        "hub_datasets": tuple(filter(hub.is_id, choice.paths)),
    }
    return first[1] | named, chosen, spare


def _check(episode: Episode, first_id: str, first: dict[str, Any], model: Model) -> None:
    if not all(np.isfinite(table).all() for table in (episode.actions, episode.proprio) if table is not None):
        raise NonFiniteError(
            f"Episode {episode.id} has a NaN or infinite action or state. Remove or mend it."
        )
    with files.reading(f"Episode {episode.id}", naming=True):
        model.tokenizer.encode_batch(episode.instructions)
    for name, value in _conditions(episode).items():
        near = name == "fps" and math.isclose(value or 0, first[name] or 0, rel_tol=_RATE_TOLERANCE)
        if value != first[name] and not near:
            raise UserError(
                f"Episode {episode.id} has {name} {value}, but {first_id} has {first[name]}. "
                "Fit a policy on demonstrations of one kind."
            )


def _conditions(episode: Episode) -> dict[str, Any]:
    """The fields of a policy's card that an episode settles."""
    assert episode.actions is not None
    stored = {camera: episode.view(camera).frame(0).shape for camera in episode.cameras}
    shapes = {camera: tuple(episode.native_shapes.get(camera, shape)) for camera, shape in stored.items()}
    return {
        "fps": episode.fps,
        "image_shape": shapes.pop(episode.camera),
        "other_cameras": shapes,
        "shrunk_to": max((min(stored[camera][:2]) for camera in episode.native_shapes), default=0),
        "proprio_size": 0 if episode.proprio is None else episode.proprio.shape[1],
        "action_size": episode.actions.shape[1],
        "camera": episode.camera,
        "simulator": episode.simulator,
    }
