"""The demonstrations that a policy is fitted on: recorded, or from a user's dataset."""

import collections
import logging
from typing import Any, NamedTuple

import numpy as np

from ec2_jax.data.episodes import Episode
from ec2_jax.data.rlds import Dataset, open_dataset
from ec2_jax.errors import NonFiniteError, UserError, check_choice
from ec2_jax.policy.core import Card
from ec2_jax.policy.examples import Demonstration
from ec2_jax.policy.model import Instruction, Model
from ec2_jax.stages import datasets
from ec2_jax.stages.configs import FewShotConfig

_LOG = logging.getLogger(__name__)
_DEFAULT_TASKS = ("drawer-open",)


class Lessons(NamedTuple):
    card: Card
    demonstrations: list[Demonstration]
    instructions: dict[str, list[Instruction]]  # The exported policy's own, by task.


def gather(config: FewShotConfig, model: Model) -> Lessons:
    recording = config.demonstrations, config.seed, config.workers
    if config.data:
        sources = [open_dataset(config.data)]
    else:
        sources = [datasets.demonstrations(task, *recording) for task in config.tasks or _DEFAULT_TASKS]

    cards: dict[str, dict[str, Any]] = {}
    demonstrations = []
    for dataset in sources:
        chosen = _choose(dataset, config)
        cards |= {episode.id: _conditions(episode) for episode in chosen.values()}
        features = datasets.features(dataset, model.backbone)
        for index, episode in chosen.items():
            assert episode.proprio is not None and episode.actions is not None
            rows = np.asarray(features.rows[features.clips[index].rows])
            demonstrations.append(
                Demonstration(_task(episode), episode.instructions, rows, episode.proprio, episode.actions)
            )
    (first_id, first), *rest = cards.items()
    for other_id, other in rest:
        for name in first:
            if other[name] != first[name]:
                raise UserError(
                    f"Episode {other_id} has {name} {other[name]}, but {first_id} has {first[name]}. "
                    "Fit a policy on demonstrations of one kind."
                )

    def own(task: str) -> list[Instruction]:
        examples = [each for each in demonstrations if each.task == task]
        if config.instruction == "text":
            return [text for each in examples for text in each.sentences][:1]  # type: ignore[return-value]
        if config.data:
            return [each.as_video(model) for each in examples]
        return [model.watch(episode.frames) for episode in datasets.instruction_videos(task, *recording)]

    card = Card(modality=config.instruction, demonstrations=len(demonstrations), head=config.policy, **first)
    return Lessons(
        card, demonstrations, {task: own(task) for task in dict.fromkeys(d.task for d in demonstrations)}
    )


def _task(episode: Episode) -> str:
    """Without a task's name, the sentence says which episodes belong together."""
    return episode.task or next(iter(episode.instructions), "")


def _choose(dataset: Dataset, config: FewShotConfig) -> dict[int, Episode]:
    """The first `demonstrations.count` episodes of each task, by index."""
    counts: collections.Counter[str] = collections.Counter()
    chosen = {}
    for index, episode in enumerate(dataset):
        task = _task(episode)
        counts[task] += 1
        if counts[task] <= config.demonstrations.count and (not config.tasks or task in config.tasks):
            chosen[index] = episode
    if config.data:
        for task in config.tasks:
            check_choice(f"task in {dataset.path}:", task, counts)
        _LOG.info(
            "Fitting on %d of the %d episodes; demonstrations.count sets how many a task.",
            len(chosen),
            len(dataset),
        )
    return chosen


def _conditions(episode: Episode) -> dict[str, Any]:
    """The fields of a policy's card that an episode settles."""
    if episode.actions is None or episode.proprio is None:
        raise UserError(
            f"Episode {episode.id} has no actions or no proprioception, so there is nothing to imitate. "
            "Record demonstrations with `prepare --config.record=demonstrations`."
        )
    if not (np.isfinite(episode.actions).all() and np.isfinite(episode.proprio).all()):
        raise NonFiniteError(
            f"Episode {episode.id} has a NaN or infinite action or state. Remove or mend it."
        )
    return {
        "fps": episode.fps,
        "image_shape": episode.frame(0).shape,
        "proprio_size": episode.proprio.shape[1],
        "action_size": episode.actions.shape[1],
        "camera": episode.camera,
        "simulator": episode.simulator,
    }
