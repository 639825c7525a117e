"""The demonstrations that a policy is fitted on: recorded, or from a user's datasets."""

import collections
import dataclasses
import logging
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ec2_jax.config import Modality, PolicyConfig
from ec2_jax.data import hub
from ec2_jax.data.episodes import Episode
from ec2_jax.data.features import ContentHash, is_held_out
from ec2_jax.data.joining import Joiner
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.sentences import wording
from ec2_jax.errors import NonFiniteError, UserError, check_choice
from ec2_jax.imitation.encoding import Entry, Lesson, channels_of, encoded
from ec2_jax.imitation.recipes import head_for
from ec2_jax.imitation.videos import amounts, usable_videos, worth_imitating
from ec2_jax.policy.core import Card
from ec2_jax.policy.model import Instruction, Model
from ec2_jax.policy.sight import Channels
from ec2_jax.storage import files

_LOG = logging.getLogger(__name__)
_MOST_SPARES = 50
_RATE_TOLERANCE = 0.03  # A phone's or a webcam's rate differs a little from clip to clip.


class Choice(NamedTuple):
    per_task: int
    tasks: Sequence[str]  # Empty: all of them.
    paths: Sequence[str]  # The sources as the user named them. Empty for recordings.
    settled: Collection[str] = ()  # The head's settings that the user or the method gave.
    videos: bool = True  # Whether to take the episodes that have no actions.
    enough: int = 0  # As `videos.enough_demonstrations`.


class Lessons(NamedTuple):
    card: Card
    chosen: list[Lesson]
    spare: list[Lesson]  # Held-out episodes of the same tasks, beyond `demonstrations.count`.
    videos: Sequence[Lesson] = ()  # Without actions.
    channels: Channels | None = None  # Of their grids.
    # Further episodes of a task, to instruct by, where they can be recorded.
    instruction_videos: Callable[[str], Dataset] | None = None

    @property
    def taught(self) -> list[Lesson]:
        return [*self.chosen, *self.videos]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(lesson.demonstration.task for lesson in self.taught))


def select_lessons(
    sources: Sequence[Dataset], model: Model, head: PolicyConfig, modality: Modality, choice: Choice
) -> Lessons:
    conditions, shown, held_out, filmed = _select(sources, choice, model)
    card = Card(modality=modality, demonstrations=len(shown), head=head, **conditions)
    filmed, stride = usable_videos(filmed, shown, card, model.backbone)
    filmed = worth_imitating(filmed, shown, head, choice.enough)
    card = dataclasses.replace(card, head=head_for(head, choice.settled, card.fps, amounts(shown, filmed)))
    channels = channels_of(model.backbone, shown) if card.head.keypoints else None
    chosen, spare, videos = (encoded(each, model.backbone, channels) for each in (shown, held_out, filmed))
    return Lessons(card, chosen, spare, [_at_stride(each, stride, card.fps) for each in videos], channels)


def _at_stride(lesson: Lesson, stride: int, fps: float | None) -> Lesson:
    frames = len(lesson.demonstration.features)
    no_actions = np.zeros((frames * stride, 0), np.float32)
    return Lesson(
        dataclasses.replace(lesson.clip, length=frames, fps=fps and fps / stride),
        dataclasses.replace(lesson.demonstration, stride=stride, actions=no_actions),
    )


def default_instructions(model: Model, lessons: Lessons, modality: Modality) -> dict[str, list[Instruction]]:
    """An exported policy's own, by task."""

    def own(task: str) -> list[Instruction]:
        examples = [each.demonstration for each in lessons.taught if each.demonstration.task == task]
        if modality == "text":
            return [text for each in examples for text in each.sentences][:1]  # type: ignore[return-value]
        if not lessons.instruction_videos:
            return [each.as_video(model) for each in examples]
        return [model.watch(episode.frames) for episode in lessons.instruction_videos(task)]

    return {task: own(task) for task in lessons.tasks}


def _select(
    sources: Sequence[Dataset], choice: Choice, model: Model
) -> tuple[dict[str, Any], list[Entry], list[Entry], list[Entry]]:
    """The first `demonstrations.count` episodes of each task, some held-out ones, and the videos."""
    counts: collections.Counter[str] = collections.Counter()
    first: tuple[str, dict[str, Any]] | None = None
    chosen: list[Entry] = []
    spare: list[Entry] = []
    videos: list[Entry] = []
    joiner, wanted = Joiner(), set(map(wording, choice.tasks))
    spellings: dict[str, str] = {}  # A task goes by the first one met.
    for dataset in sources:
        for number, episode in enumerate(dataset):
            if episode.actions is None and not choice.videos:
                continue
            # Without a task's name, the sentence says which episodes belong together.
            task = episode.task or next(iter(episode.instructions), "")
            task = spellings.setdefault(wording(task), task)
            counts[task] += episode.actions is not None
            if wanted and wording(task) not in wanted:
                continue
            if episode.actions is None:
                # Any state that it has is dropped: it may not be the demonstrations' own.
                videos.append(Entry.of(dataset, number, task, dataclasses.replace(episode, proprio=None)))
                continue
            is_chosen = counts[task] <= choice.per_task
            may_spare = len(spare) < _MOST_SPARES and not episode.simulator
            if is_chosen or (may_spare and is_held_out(int(ContentHash(episode.stream())))):
                episode = joiner.aligned(episode, dataset)
                first = first or (episode.id, _conditions(episode))
                _check(episode, *first, model)
                (chosen if is_chosen else spare).append(Entry.of(dataset, number, task, episode))

    names = ", ".join(choice.paths)
    if not counts.total():
        raise UserError(
            f"{names} has no actions, so there is nothing to imitate. Prepare it with reader.action naming "
            "them, or record demonstrations with `prepare --config.record=demonstrations`."
        )
    for task in choice.tasks:
        check_choice(f"task in {names}:", spellings.get(wording(task), task), counts)
    if not first:
        raise UserError(
            f"{', '.join(choice.tasks)} has only videos. Add to tasks one with demonstrations, from which "
            "the videos can be labelled."
        )
    if choice.paths:
        message = (
            "Fitting on %d of the %d episodes that have actions; demonstrations.count sets how many a task."
        )
        _LOG.info(message, len(chosen), counts.total())
        for name, columns in joiner.names.items():
            _LOG.info("The policy's %s, in order: %s.", name, ", ".join(columns))
    named = {
        "state_names": tuple(joiner.names.get("proprio", ())),
        "action_names": tuple(joiner.names.get("actions", ())),
        "hub_datasets": tuple(filter(hub.is_id, choice.paths)),
    }
    return first[1] | named, chosen, spare, videos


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
