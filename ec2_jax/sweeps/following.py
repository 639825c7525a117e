"""Instruction following: one policy for tasks that share their starts, under instructions it has not seen."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from ec2_jax.config import Modality, ScoringConfig
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.evaluation.scoring import score
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.imitation.encoding import Lesson
from ec2_jax.imitation.selection import Lessons, default_instructions
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.model import Instruction

_CONTROL_SHARE = 4  # A control takes a quarter of the episodes.


def unseen_sentences(task: str) -> list[str]:
    """Every fourth of its wordings."""
    return all_sentences(task)[4::4]


def without_unseen_sentences(lessons: Lessons) -> Lessons:
    def without(lesson: Lesson) -> Lesson:
        shown, unseen = lesson.demonstration, tuple(unseen_sentences(lesson.demonstration.task))
        kept = [text for text in shown.sentences if not text.endswith(unseen)]
        return lesson._replace(demonstration=dataclasses.replace(shown, sentences=kept))

    return lessons._replace(
        chosen=list(map(without, lessons.chosen)), videos=list(map(without, lessons.videos))
    )


def trials(config: ScoringConfig, policy: BatchedPolicy, lessons: Lessons) -> Iterator[dict[str, Any]]:
    """Each task's record when told it and when told another, in each kind that the model can read."""
    few = dataclasses.replace(config.evaluation, episodes=-(-config.evaluation.episodes // _CONTROL_SHARE))
    control = dataclasses.replace(config, evaluation=few)
    for kind in policy.model.method.modalities:
        crossed = kind != policy.card.modality
        if crossed and not policy.model.aligns_instructions:
            continue
        told = _instructions(policy, lessons, kind)
        name = policy.card.modality + "_crossed" * crossed
        for task, own in told.items():
            setup = own_setup(policy, task)
            # In turn through the other tasks, so that a few episodes meet them all.
            turns = itertools.zip_longest(*(each for other, each in told.items() if other != task))
            wrong = [each for each in itertools.chain(*turns) if each is not None]
            yield {"trial": name, **score(policy, setup, config, own).record()}
            yield {"trial": f"{name}_wrong", **score(policy, setup, control, wrong).record()}


def _instructions(policy: BatchedPolicy, lessons: Lessons, kind: Modality) -> dict[str, list[Instruction]]:
    if kind == "text":
        # A sentence that `reset` would refuse goes to the GPT as it is, so every episode is played.
        return {
            task: [policy.instruction(text, None, strict=False) for text in unseen_sentences(task)]
            for task in lessons.tasks
        }
    if kind == policy.card.modality:  # Its own videos are ones that it was not fitted on.
        return policy.instructions
    return default_instructions(policy.model, lessons, kind)
