"""How well discrete messages identify held-out clips."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ec2_jax.data.batches import ClipSampler
from ec2_jax.objectives.game import inverse_square_score, shuffle_frames, temporal_decoys

Apply = Callable[..., Any]  # Calls one of the method's functions by name.

ROUNDS = 1000
CLIPS_PER_ROUND = 64
_BLOCK = 250


def game_accuracy(apply: Apply, sampler: ClipSampler, seed: int) -> dict[str, Any]:
    """Plays `ROUNDS` rounds, each among 64 clips of one camera plus the target reversed and shuffled.

    A tie is a loss. The rates against each kind of distractor count only the rounds that had one.
    """
    rng = np.random.default_rng(seed)
    targets = np.resize(rng.permutation(len(sampler.clips)), ROUNDS)
    cameras = {int(clip): members for members in sampler.by_camera for clip in members}
    tasks = np.array([clip.task for clip in sampler.clips])
    content = np.array([clip.content for clip in sampler.clips])
    rivals = []
    for target in targets.tolist():
        others = cameras[target][content[cameras[target]] != content[target]]
        rivals.append(rng.choice(others, min(len(others), CLIPS_PER_ROUND - 1), replace=False))

    # The rounds' targets, then the other clips that appear in them.
    chosen = np.concatenate([targets, np.setdiff1d(np.concatenate(rivals), targets)])
    row_of = np.zeros(len(sampler.clips), int)
    row_of[chosen] = np.arange(len(chosen))
    heard, seen, valid = _embed(apply, sampler, chosen, rng)

    own = np.asarray(inverse_square_score(heard[:, None], seen))  # Target, reversed, shuffled.
    wins: dict[str, list[bool]] = {"accuracy": [], "same_task": [], "reversed": [], "shuffled": []}
    for row, (target, others) in enumerate(zip(targets.tolist(), rivals, strict=True)):
        scores = np.asarray(inverse_square_score(heard[row], seen[row_of[others], 0]))
        beats_others, beats_decoys = own[row, 0] > scores, own[row, 0] > own[row, 1:]
        wins["accuracy"].append(beats_others.all() and beats_decoys[valid[row]].all())
        if tasks[target] and (related := tasks[others] == tasks[target]).any():
            wins["same_task"].append(beats_others[related].all())
        for name, won, counts in zip(("reversed", "shuffled"), beats_decoys, valid[row], strict=True):
            if counts:
                wins[name].append(won)
    return {
        "held_out_clips": len(sampler.clips),
        "clips_per_round": 1 + min(map(len, rivals)),
        "wins": {name: [int(sum(flags)), len(flags)] for name, flags in wins.items() if flags},
    }


def _embed(apply: Apply, sampler: ClipSampler, chosen: np.ndarray, rng: np.random.Generator) -> list[Any]:
    blocks = []
    for first in range(0, len(chosen), _BLOCK):
        clips = sampler.gather(rng, np.resize(chosen[first : first + _BLOCK], _BLOCK)).clips
        decoys = jax.jit(temporal_decoys)(
            clips, jax.jit(shuffle_frames)(jax.random.key(rng.integers(2**31)), clips)
        )
        message = apply("speak", clips)
        # One-hot from the token ids, so that nothing but the ids can reach the listener.
        symbols = np.eye(message.symbols.shape[-1], dtype=np.float32)[np.asarray(message.symbols).argmax(-1)]
        candidates = np.concatenate([clips[:, None], decoys.clips], axis=1)
        blocks.append((*apply("listen", symbols, candidates), decoys.valid))
    return [np.concatenate(parts)[: len(chosen)] for parts in zip(*blocks, strict=True)]
