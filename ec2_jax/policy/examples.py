"""Demonstrations as training examples for a head."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from ec2_jax.config import PolicyConfig
from ec2_jax.data.video import spanning_indices
from ec2_jax.errors import UserError
from ec2_jax.methods.imitation import Examples, Inputs, statistics
from ec2_jax.policy.core import Card, history_lags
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
    features: Float[np.ndarray, "time feature"]
    proprio: Float[np.ndarray, "time proprio"]
    actions: Float[np.ndarray, "time action"]
    other_features: Sequence[Float[np.ndarray, "time feature"]] = ()  # From further cameras.

    def as_video(self, model: Model) -> Float[np.ndarray, "time latent"]:
        return model.latents(self.features[spanning_indices(len(self.features), model.config.clip_frames)])


def make_examples(
    model: Model, card: Card, demonstrations: Sequence[Demonstration], seed: int
) -> list[Examples]:
    """Runs the frozen model once over every frame, under several instructions each."""
    rng = np.random.default_rng(seed)
    instructions, allowed = instruction_choices(model, card, demonstrations, rng)
    encoded = model.encode_instructions(instructions)
    lags = card.head.chunk * history_lags(model.config, card.fps, card.head.chunk)

    def examples(demonstration: Demonstration, choices: list[int]) -> Examples:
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
            ),
            demonstration.actions[np.minimum(ahead, len(steps) - 1)],
            ahead < len(steps),
        )

    return list(map(examples, demonstrations, allowed))


class ExampleSampler:
    def __init__(self, demonstrations: Sequence[Examples], head: PolicyConfig) -> None:
        examples = jax.tree.map(lambda *x: np.concatenate(x), *demonstrations)
        # What the head leaves out is not copied into every batch.
        unused = {
            name: x[..., :0]
            for name, x in examples.inputs._asdict().items()
            if not getattr(head, f"{name}_scale")
        }
        self.examples = examples._replace(inputs=examples.inputs._replace(**unused))
        self.statistics = statistics(self.examples.inputs, self.examples.actions[:, 0])

    def sample(self, rng: np.random.Generator, size: int) -> Examples:
        (frame, gpt, prompt, proprio), actions, valid = self.examples
        rows, prompts = rng.integers(len(actions), size=size), rng.integers(PROMPTS_PER_FRAME, size=size)
        inputs = Inputs(frame[rows], gpt[rows, prompts], prompt[rows, prompts], proprio[rows])
        return Examples(inputs, actions[rows], valid[rows])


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
