"""Demonstrations as training examples for a head."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from ec2_jax.config import PolicyConfig
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import Examples, Inputs, Prompts, chunks_at
from ec2_jax.heads.motion import MESSAGES
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.motion_language import SYMBOLS
from ec2_jax.imitation.waits import active_steps
from ec2_jax.imitation.watching import watched
from ec2_jax.policy.angles import unwrapped
from ec2_jax.policy.core import Card, history_lags
from ec2_jax.policy.model import Instruction, Model
from ec2_jax.policy.signals import Signals, bounded, fit_signals

_LOG = logging.getLogger(__name__)
PROMPTS_PER_FRAME = 6
_COPIES_OF_A_VIDEO, _COPIES = 32, 8000  # At most.
_BLOCK = 64
_NEEDS = {
    "text": "a sentence. Prepare it with reader.sentence, or set instruction=video",
    "video": "two demonstrations, one to instruct the other",
}


def make_examples(
    model: Model,
    card: Card,
    demonstrations: Sequence[Demonstration],
    fitted: Sequence[int],
    seed: int,
    videos: Sequence[Demonstration] = (),
    label: Callable[[list[Demonstration], list[Demonstration]], list[Demonstration]] | None = None,
) -> tuple[dict[str, Any], list[Examples], Prompts]:
    """Runs the frozen model once over every frame, under several instructions each.

    Also returns the policy's `signals` and what its eyes learnt, from the `fitted` demonstrations alone.
    An example's prompts are row numbers in the last table, since each frame's own copies would be large.
    The examples of the `videos` come last. `label` learns from the fitted ones to give them actions.
    """
    count, demonstrations = len(demonstrations), [*demonstrations, *videos]
    rng = np.random.default_rng(seed)
    instructions, allowed = instruction_choices(model, card, demonstrations, rng)
    encoded = model.encode_instructions(instructions, _BLOCK)
    lags = card.head.chunk * history_lags(model.config, card.fps, card.head.chunk)

    wanted = None if card.head.frame_scale else 0  # Of a frame's features, which are large.

    def examples(demonstration: Demonstration, choices: np.ndarray) -> Examples:
        steps, stride = np.arange(len(demonstration.features)), demonstration.stride
        times = np.repeat(steps[:, None] - lags // stride, PROMPTS_PER_FRAME, axis=0)
        prompts = rng.choice(choices, len(times))
        gpt: np.ndarray = np.zeros((len(times), 0), np.float32)
        if card.head.gpt_scale:
            history = model.latents(demonstration.features)[np.maximum(times, 0)]
            state = jax.tree.map(lambda leaf: leaf[prompts], encoded.state)
            gpt = model.features(state, history, times >= 0, _BLOCK)
        return Examples(
            Inputs(
                np.hstack(
                    [each[:, :wanted] for each in (demonstration.features, *demonstration.other_features)]
                ),
                gpt.reshape(len(steps), PROMPTS_PER_FRAME, -1),
                prompts.reshape(len(steps), PROMPTS_PER_FRAME).astype(np.int32),
                demonstration.proprio,
                demonstration.layouts,
                demonstration.grids,
            ),
            *chunks_at(demonstration.actions, stride * steps, card.head.chunk),
            _messages_ahead(demonstration, card.head.chunk) if speaks else None,
        )

    learnt, demonstrations = watched(model.backbone, card.head, demonstrations, fitted)
    signals, imitated = as_imitated(demonstrations[:count], fitted, card.head)
    if videos:
        assert label
        labelled = label([imitated[index] for index in fitted], demonstrations[count:])
        _LOG.info("Labelled %d videos with actions, to imitate beside the demonstrations.", len(labelled))
        imitated += _without_waits(labelled, "videos") if card.head.skip_waits else labelled
    speaks = any(each.messages is not None for each in imitated)
    return learnt | {"signals": signals}, list(map(examples, imitated, allowed)), encoded.alone


def _messages_ahead(shown: Demonstration, chunk: int) -> Int[np.ndarray, "time message symbol"]:
    frames = len(shown.features)
    if shown.messages is None:
        return np.full((frames, MESSAGES, SYMBOLS), -1, np.int32)
    ahead = np.arange(frames)[:, None] + np.arange(MESSAGES) * max(1, chunk // MESSAGES // shown.stride)
    return np.where(ahead[..., None] < frames, shown.messages[np.minimum(ahead, frames - 1)], -1)


def as_imitated(
    demonstrations: Sequence[Demonstration], fitted: Sequence[int], head: PolicyConfig
) -> tuple[Signals, list[Demonstration]]:
    """With their angles unwrapped, their still joints held, and their waits cut off."""
    states, actions, tasks = (
        [getattr(demonstrations[index], name) for index in fitted] for name in ("proprio", "actions", "task")
    )
    signals = fit_signals(states, actions, tasks, head.unwrap_angles)
    imitated = []
    for each in demonstrations:
        proprio = unwrapped(each.proprio, signals["state"])
        proprio = bounded(proprio, signals) if head.bound_state else proprio
        imitated.append(
            dataclasses.replace(each, proprio=proprio, actions=unwrapped(each.actions, signals["action"]))
        )
    return signals, _without_waits(imitated, "demonstrations") if head.skip_waits else imitated


def _without_waits(demonstrations: Sequence[Demonstration], kind: str) -> list[Demonstration]:
    def effects(each: Demonstration) -> np.ndarray:
        # With no state, only the frames tell a steady speed from a steady target.
        seen = each.proprio
        if not seen.size:
            seen = np.linalg.norm(each.features - each.features[0], axis=1, keepdims=True)
            seen[0] = seen[:2].max()  # The camera's noise is in every distance but the first.
        return np.hstack([each.actions[:: each.stride], np.concatenate([seen[1:], seen[-1:]])])

    kept = list(map(Demonstration.cut, demonstrations, active_steps(list(map(effects, demonstrations)))))
    before, after = (sum(len(each.actions) for each in group) for group in (demonstrations, kept))
    if after < before:
        message = "Skipping %d of the %s' %d steps, in which the robot waits to start (policy.skip_waits)."
        _LOG.info(message, before - after, kind, before)
    return kept


def instruction_choices(
    model: Model, card: Card, demonstrations: Sequence[Demonstration], rng: np.random.Generator
) -> tuple[list[Instruction], Iterator[Int[np.ndarray, "choice"]]]:
    """The instructions, and which may prompt each demonstration. Its own video never does."""
    owned: list[tuple[int, Instruction]]
    if card.modality == "text":
        owned = [(owner, text) for owner, d in enumerate(demonstrations) for text in d.sentences]
    else:
        # Noisy copies get other messages, so the head meets more of the ways to say its task.
        videos = [d.as_video(model) for d in demonstrations]
        copies = max(1, min(_COPIES_OF_A_VIDEO, _COPIES // len(videos)))
        owned = [
            (
                owner,
                video
                + rng.uniform(0, 2 * card.head.video_noise) * rng.standard_normal(video.shape, np.float32),
            )
            for owner, video in enumerate(videos)
            for _ in range(copies if card.head.video_noise else 1)
        ]

    places: dict[Any, int] = {}  # Many episodes share a sentence, which is encoded once.
    keys = [text if isinstance(text, str) else place for place, (_, text) in enumerate(owned)]
    pairs = collections.defaultdict(list)
    for key, (owner, _) in zip(keys, owned, strict=True):
        pairs[demonstrations[owner].task].append((places.setdefault(key, len(places)), owner))
    by_task = {task: np.array(each).T for task, each in pairs.items()}
    for task in dict.fromkeys(each.task for each in demonstrations):
        if task not in by_task or (card.modality == "video" and not np.ptp(by_task[task][1])):
            raise UserError(
                f"To be instructed by {card.modality}, task {task!r} needs {_NEEDS[card.modality]}."
            )

    def allowed(index: int) -> np.ndarray:
        choices, owners = by_task[demonstrations[index].task]
        return choices if card.modality == "text" else choices[owners != index]

    instructions = dict(zip(keys, (instruction for _, instruction in owned), strict=True))
    return list(instructions.values()), map(allowed, range(len(demonstrations)))
