"""Demonstrations as training examples for a head."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from ec2_jax.data.video import spanning_indices
from ec2_jax.errors import UserError
from ec2_jax.methods.imitation import Examples, Inputs
from ec2_jax.policy.core import Card, history_lags
from ec2_jax.policy.landmarks import Landmarks, fit_layouts, no_layouts
from ec2_jax.policy.model import Instruction, Model

PROMPTS_PER_FRAME = 6
_COPIES_OF_A_VIDEO = 32
_BLOCK = 64
_NEEDS = {
    "text": "a sentence. Prepare it with reader.sentence, or set instruction=video",
    "video": "two demonstrations, one to instruct the other",
}


@dataclasses.dataclass(frozen=True)
class Demonstration:
    task: str  # Demonstrations of one task can instruct each other.
    sentences: list[str]
    first_frame: np.ndarray
    features: Float[np.ndarray, "time feature"]
    proprio: Float[np.ndarray, "time proprio"]
    actions: Float[np.ndarray, "time action"]
    other_features: Sequence[Float[np.ndarray, "time feature"]] = ()  # From further cameras.

    def as_video(self, model: Model) -> Float[np.ndarray, "time latent"]:
        return model.latents(self.features[spanning_indices(len(self.features), model.config.clip_frames)])


def make_examples(
    model: Model, card: Card, demonstrations: Sequence[Demonstration], fitted: Sequence[int], seed: int
) -> tuple[Landmarks | None, list[Examples]]:
    """Runs the frozen model once over every frame, under several instructions each.

    The landmarks come from the `fitted` demonstrations alone.
    """
    rng = np.random.default_rng(seed)
    instructions, allowed = instruction_choices(model, card, demonstrations, rng)
    encoded = model.encode_instructions(instructions, _BLOCK)
    lags = card.head.chunk * history_lags(model.config, card.fps, card.head.chunk)

    def examples(demonstration: Demonstration, choices: list[int], layout: np.ndarray) -> Examples:
        steps = np.arange(len(demonstration.actions))[:, None]
        times = np.repeat(steps - lags, PROMPTS_PER_FRAME, axis=0)
        history = model.latents(demonstration.features)[np.maximum(times, 0)]
        prompts = rng.choice(choices, len(times))
        chosen = jax.tree.map(lambda leaf: leaf[prompts], encoded)
        gpt = model.features(chosen.state, history, times >= 0, _BLOCK)
        gpt, alone = (x.reshape(len(steps), PROMPTS_PER_FRAME, -1) for x in (gpt, chosen.alone))
        ahead = steps + np.arange(card.head.chunk)
        return Examples(
            Inputs(
                np.hstack([demonstration.features, *demonstration.other_features]),
                gpt,
                alone,
                demonstration.proprio,
                np.tile(layout, (len(steps), 1)),
            ),
            demonstration.actions[np.minimum(ahead, len(steps) - 1)],
            ahead < len(steps),
        )

    firsts = [each.first_frame for each in demonstrations]
    landmarks, starts = (
        fit_layouts(model.backbone, firsts, fitted)
        if card.head.layout_scale
        else (None, no_layouts(len(firsts)))
    )
    return landmarks, list(map(examples, demonstrations, allowed, starts))


def instruction_choices(
    model: Model, card: Card, demonstrations: Sequence[Demonstration], rng: np.random.Generator
) -> tuple[list[Instruction], list[list[int]]]:
    """The instructions, and which may prompt each demonstration. Its own video never does."""
    owned: list[tuple[int, Instruction]]
    if card.modality == "text":
        owned = [(owner, text) for owner, d in enumerate(demonstrations) for text in d.sentences]
    else:
        # Noisy copies get other messages, so the head meets more of the ways to say its task.
        videos = [d.as_video(model) for d in demonstrations]
        owned = [
            (
                owner,
                video
                + rng.uniform(0, 2 * card.head.video_noise) * rng.standard_normal(video.shape, np.float32),
            )
            for owner, video in enumerate(videos)
            for _ in range(_COPIES_OF_A_VIDEO if card.head.video_noise else 1)
        ]

    allowed = []
    for index, demonstration in enumerate(demonstrations):
        choices = [
            choice
            for choice, (owner, _) in enumerate(owned)
            if demonstrations[owner].task == demonstration.task
            and (card.modality == "text" or owner != index)
        ]
        if not choices:
            need = _NEEDS[card.modality]
            raise UserError(f"To be instructed by {card.modality}, task {demonstration.task!r} needs {need}.")
        allowed.append(choices)
    return [instruction for _, instruction in owned], allowed
