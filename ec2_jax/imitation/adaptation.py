"""Pre-training continued on a policy's own demonstrations, so that the model can tell their tasks apart."""

import dataclasses
from pathlib import Path

import numpy as np

from ec2_jax.config import ImitationConfig
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.features import Whitening
from ec2_jax.imitation.selection import Lessons
from ec2_jax.policy.model import Model, build_method
from ec2_jax.training.loop import train

_ALIGNMENT_WEIGHT = 2.0
_GAME_WEIGHT = 0.1  # The game rewards telling one task's clips apart, which an instruction must not do.
_CLIP_NOISE = 0.6  # With less, the speaker learns its few clips by heart and misnames new ones.


def adapt(config: ImitationConfig, model: Model, lessons: Lessons, folder: Path) -> Model:
    """It uses no action. With one task the instruction says nothing, and the model comes back as it was."""
    chosen = [lesson for lesson in lessons.taught if lesson.clip.length > 1]
    if not (config.adapt and model.method.trains and len({each.demonstration.task for each in chosen}) > 1):
        return model

    # Episode by episode, because all the videos' features together may not fit in memory.
    tables = [each.demonstration.features for each in chosen]
    latents: np.ndarray = np.concatenate([model.whitening(each) for each in tables])
    # Another scene lies far from the corpus's mean. The axes stay, so they mean what they meant.
    centre = (np.sum([each.sum(0, np.float64) for each in tables], 0) / len(latents)).astype(np.float32)
    deviations = np.maximum(latents.std(0, np.float64), 1e-3).astype(np.float32)
    whitening = Whitening(centre, model.whitening.projection / deviations)
    latents -= model.whitening(centre)
    latents /= deviations
    firsts = np.cumsum([0, *(each.clip.length for each in chosen)]).tolist()
    clips = [
        dataclasses.replace(clip, first_row=first, dataset=0, task=shown.task, instructions=shown.sentences)
        for (clip, shown), first in zip(chosen, firsts, strict=False)
    ]
    aligned = model.method.aligns and all(clip.instructions for clip in clips)
    settings = dataclasses.replace(
        model.config, alignment_weight=_ALIGNMENT_WEIGHT * aligned, clip_noise=_CLIP_NOISE
    )
    sampler = ClipSampler(clips, latents, model.tokenizer, settings)
    method = build_method(settings, list(dict.fromkeys([*model.method.vocabulary, *sampler.vocabulary])))
    variables = train(
        method.clone(game_weight=_GAME_WEIGHT) if aligned else method,
        sampler.sample,
        config.adaptation,
        seed=config.seed,
        folder=folder,
        description="Adapting to the demonstrations",
        constants=model.variables.get("constants"),
        params=model.variables["params"],
    )
    return dataclasses.replace(model, method=method, variables=variables, whitening=whitening)
