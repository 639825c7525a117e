"""Trains a head on the examples of some demonstrations."""

import dataclasses
import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ec2_jax.config import ImitationConfig, PolicyConfig
from ec2_jax.heads.imitation import Examples, Imitation, Prompts
from ec2_jax.imitation.examples import make_examples
from ec2_jax.imitation.labelling import label
from ec2_jax.imitation.resting import speed_gains, with_rests
from ec2_jax.imitation.sampling import ExampleSampler
from ec2_jax.imitation.selection import Lessons, default_instructions
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.matching import Matcher
from ec2_jax.policy.model import Model
from ec2_jax.training.loop import Monitor, Variables, train

LABELLERS = "labellers"  # Their folder, within a fit's.
_DISPATCH_OF_GRIDS = 10  # With more, each dispatch's batches would be mapped afresh, which is slow.


def fit_head(
    config: ImitationConfig, model: Model, folder: Path, lessons: Lessons, monitor: Monitor | None = None
) -> BatchedPolicy:
    """The `monitor` measures the policy as it stands."""
    card, instructions = lessons.card, default_instructions(model, lessons, lessons.card.modality)
    taught = [each.demonstration for each in lessons.taught]
    matches = card.head.match_sentences and (card.modality == "text" or model.aligns_instructions)
    matcher = Matcher.fit((each.task, each.sentences) for each in taught) if matches else None
    beside, examples, prompts = examples_of(config, model, lessons, range(len(lessons.chosen)), folder)

    def as_policy(variables: Variables) -> BatchedPolicy:
        return BatchedPolicy(model, card, variables | beside, instructions, matcher)

    variables = train_head(
        config,
        card.head,
        examples,
        prompts,
        [each.task for each in taught],
        folder=folder,
        description=f"Fitting {textwrap.shorten(', '.join(instructions), 60)} by {card.modality}",
        monitor=Monitor(lambda now: monitor.measure(as_policy(now)), monitor.every) if monitor else None,
        strides=[each.stride for each in taught],
    )
    return as_policy(variables)


def examples_of(
    config: ImitationConfig, model: Model, lessons: Lessons, fitted: Sequence[int], folder: Path
) -> tuple[dict[str, Any], list[Examples], Prompts]:
    """What the policy learns beside its head, and the examples of the chosen lessons and then the videos."""
    shown, videos = ([each.demonstration for each in some] for some in (lessons.chosen, lessons.videos))
    labelling = functools.partial(label, config, folder / LABELLERS)
    beside, examples, prompts = make_examples(
        model, lessons.card, shown, fitted, config.seed, videos, labelling
    )
    return beside | ({"channels": lessons.channels} if lessons.channels else {}), examples, prompts


def train_head(
    config: ImitationConfig,
    head: PolicyConfig,
    examples: Sequence[Examples],
    prompts: Prompts,
    tasks: Sequence[str],
    *,
    folder: Path,
    description: str,
    monitor: Monitor | None = None,
    strides: Sequence[int] = (),
) -> Variables:
    """`strides` are each episode's actions for one example, if they are not 1."""
    speeds = speed_gains(examples, strides or [1] * len(examples)) if head.slip else ()
    sampler = ExampleSampler(with_rests(examples, head.rest), prompts, tasks, head, speeds)
    fitting = dataclasses.replace(config.fitting, steps=config.fitting.steps * head.steps_factor)
    if head.keypoints:  # A dispatch holds all its batches, and grids are large.
        fitting = dataclasses.replace(fitting, log_every=min(fitting.log_every, _DISPATCH_OF_GRIDS))
    return train(
        Imitation(head, examples[0].actions.shape[-1]),
        sampler.sample,
        fitting,
        seed=config.seed,
        folder=folder,
        description=description,
        constants=sampler.statistics,
        monitor=monitor,
    )
