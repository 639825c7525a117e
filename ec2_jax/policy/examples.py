"""Demonstrations as training examples for a head."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from ec2_jax.data.video import spanning_indices
from ec2_jax.errors import UserError
from ec2_jax.methods.imitation import Examples, Inputs, statistics
from ec2_jax.policy.core import Card, history_lags
from ec2_jax.policy.model import Instruction, Model

PROMPTS_PER_FRAME = 6
_BLOCK = 64


@dataclasses.dataclass(frozen=True)
class Demonstration:
    task: str  # Demonstrations of one task can instruct each other.
    sentences: list[str]
    features: Float[np.ndarray, "time feature"]
    proprio: Float[np.ndarray, "time proprio"]
    actions: Float[np.ndarray, "time action"]

    def as_video(self, model: Model) -> Instruction:
        return model.latents(self.features[spanning_indices(len(self.features), model.config.clip_frames)])


class ExampleSampler:
    """Runs the frozen model once over every frame, under several instructions each."""

    def __init__(self, model: Model, card: Card, demonstrations: Sequence[Demonstration], seed: int) -> None:
        rng = np.random.default_rng(seed)
        instructions, allowed = instruction_choices(model, card, demonstrations)
        encoded = model.encode_instructions(instructions)
        lags = card.head.chunk * history_lags(model.config, card.fps, card.head.chunk)

        gpt, chunks, valid = [], [], []
        for demonstration, choices in zip(demonstrations, allowed, strict=True):
            steps = np.arange(len(demonstration.actions))[:, None]
            times = np.repeat(steps - lags, PROMPTS_PER_FRAME, axis=0)
            prompts = rng.choice(choices, len(times))
            history = model.latents(demonstration.features)[np.maximum(times, 0)]
            chosen = jax.tree.map(lambda leaf, prompts=prompts: leaf[prompts], encoded)
            gpt.append(
                model.features(chosen, history, times >= 0, _BLOCK).reshape(len(steps), PROMPTS_PER_FRAME, -1)
            )
            ahead = steps + np.arange(card.head.chunk)
            chunks.append(demonstration.actions[np.minimum(ahead, len(steps) - 1)])
            valid.append(ahead < len(steps))

        frames, proprio = (
            np.concatenate([getattr(d, name) for d in demonstrations]) for name in ("features", "proprio")
        )
        self.examples = Examples(
            Inputs(frames, np.concatenate(gpt), proprio), np.concatenate(chunks), np.concatenate(valid)
        )
        self.statistics = statistics(self.examples.inputs, self.examples.actions[:, 0])

    def sample(self, rng: np.random.Generator, size: int) -> Examples:
        (frames, gpt, proprio), actions, valid = self.examples
        rows, prompts = rng.integers(len(actions), size=size), rng.integers(PROMPTS_PER_FRAME, size=size)
        return Examples(Inputs(frames[rows], gpt[rows, prompts], proprio[rows]), actions[rows], valid[rows])


def instruction_choices(
    model: Model, card: Card, demonstrations: Sequence[Demonstration]
) -> tuple[list[Instruction], list[list[int]]]:
    """The instructions, and which may prompt each demonstration. Its own video never does."""
    owned: list[tuple[int, Instruction]]
    if card.modality == "text":
        owned = [(owner, text) for owner, d in enumerate(demonstrations) for text in d.sentences]
    else:
        owned = [(owner, d.as_video(model)) for owner, d in enumerate(demonstrations)]

    allowed = []
    for index, demonstration in enumerate(demonstrations):
        choices = [
            choice
            for choice, (owner, _) in enumerate(owned)
            if demonstrations[owner].task == demonstration.task
            and (card.modality == "text" or owner != index)
        ]
        if not choices:
            need = (
                "a sentence" if card.modality == "text" else "two demonstrations, one to instruct the other"
            )
            raise UserError(f"To be instructed by {card.modality}, task {demonstration.task!r} needs {need}.")
        allowed.append(choices)
    return [instruction for _, instruction in owned], allowed
