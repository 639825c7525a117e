"""Whether completion uses its prompt, and beats guesses that need no model."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ec2_jax.analysis.game import Apply
from ec2_jax.data.batches import Batch, ClipSampler
from ec2_jax.data.features import Clip
from ec2_jax.data.sentences import wording
from ec2_jax.objectives.completion import completion_loss, crop

_BATCHES = 8
_BLOCK = 250


def completion_errors(
    apply: Apply, sampler: ClipSampler, cropped: int, seed: int, reads_text: bool = True
) -> dict[str, float]:
    """Mean squared errors on the same 2,000 crops, in whitened units: guessing the mean scores about 1."""
    rng = np.random.default_rng(seed)
    rows = []
    for chosen in np.resize(rng.permutation(len(sampler.clips)), (_BATCHES, _BLOCK)):
        batch = sampler.gather(rng, chosen)
        prompters = {"": batch}
        if (strangers := other_task_clips(sampler.clips, chosen, rng)) is not None:
            prompters["_wrong_prompt"] = sampler.gather(rng, strangers)
        row = {}
        for suffix, prompter in prompters.items():
            row[f"emergent{suffix}"] = apply("emergent_loss", batch, True, apply("speak", prompter.clips))
            if reads_text and sampler.vocabulary:
                row[f"natural{suffix}"] = apply("natural_loss", batch._replace(tokens=prompter.tokens), True)
        _, segment = crop(batch.windows, batch.valid, batch.crop_starts, cropped)
        for name, guess in plain_guesses(batch, cropped).items():
            row[name] = completion_loss(jnp.asarray(guess), segment.latents, segment.valid)
        rows.append(row)
    names = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: float(np.mean([row[name] for row in rows])) for name in names}


def other_task_clips(
    clips: Sequence[Clip], chosen: Int[np.ndarray, "batch"], rng: np.random.Generator
) -> Int[np.ndarray, "batch"] | None:
    """For each chosen clip, one of the same camera with another task and no sentence in common."""

    def is_stranger(clip: Clip, other: Clip) -> bool:
        same_task = clip.task and wording(clip.task) == wording(other.task)
        unrelated = not same_task and set(map(wording, clip.instructions)).isdisjoint(
            map(wording, other.instructions)
        )
        return (
            unrelated
            and bool(other.instructions) == bool(clip.instructions)  # So both errors are over the same clips.
            and (other.dataset, other.camera) == (clip.dataset, clip.camera)
            and other.content != clip.content
        )

    strangers = [
        next(
            (
                other
                for other in rng.permutation(len(clips)).tolist()
                if is_stranger(clips[index], clips[other])
            ),
            None,
        )
        for index in chosen
    ]
    return None if None in strangers else np.array(strangers)


def plain_guesses(batch: Batch, cropped: int) -> dict[str, Float[np.ndarray, "batch cropped latent"]]:
    """The nearest visible frame, and the line between the two beside the crop.

    With no frame after the crop, both repeat the one before it.
    """
    rows, window = np.arange(len(batch.windows)), batch.windows.shape[1]
    following = np.minimum(batch.crop_starts + cropped, window - 1)
    has_following = (batch.crop_starts + cropped < window) & batch.valid[rows, following]
    before = batch.windows[rows, batch.crop_starts - 1]
    after = np.where(has_following[:, None], batch.windows[rows, following], before)
    share = (np.arange(1, cropped + 1) / (cropped + 1))[:, None]
    weights = {"repeat": np.rint(share), "interpolate": share}
    return {name: before[:, None] + weight * (after - before)[:, None] for name, weight in weights.items()}
