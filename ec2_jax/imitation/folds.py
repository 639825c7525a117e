"""Which episodes a policy's recipe is checked on, and which it is fitted on meanwhile."""

from collections.abc import Sequence
from typing import NamedTuple

from ec2_jax.imitation.encoding import Lesson

_ENOUGH = 4  # Episodes. With fewer in the first fold, a second is worth its fit.
_SHARE = 0.2  # Of the chosen demonstrations, for the second fold.


class Fold(NamedTuple):
    """Its numbers are places among the chosen demonstrations, followed by the spare ones."""

    fitted: list[int]
    tested: list[int]
    lenders: list[int]  # For each tested one, another episode of its task. Empty if there are none.


def folds(chosen: Sequence[Lesson], spare: Sequence[Lesson]) -> list[Fold]:
    """The first tests the episodes that pre-training holds out. Copies of an episode stay together."""
    lessons = [*chosen, *spare]
    clips = [each.clip for each in lessons]
    usable = sorted((clip for clip in clips if clip.length > 1), key=lambda clip: clip.content % 100)

    def others(index: int) -> list[int]:
        return [
            other
            for other, (clip, shown) in enumerate(lessons)
            if shown.task == lessons[index].demonstration.task and clip.content != clips[index].content
        ]

    def fold(contents: Sequence[int]) -> Fold:
        tested = [index for index, clip in enumerate(clips) if clip.content in contents]
        fitted = [index for index in range(len(chosen)) if index not in tested]
        lent = {
            index: choices[n % len(choices)] for n, index in enumerate(tested) if (choices := others(index))
        }
        return Fold(fitted, list(lent) or tested, list(lent.values()))

    # One set of ten in five has no held-out episode. The next by the same hash then stands in.
    first = [clip.content for clip in usable if clip.held_out] or [clip.content for clip in usable[:1]]
    found = [fold(first)]
    if len(found[0].tested) < _ENOUGH:
        rest = [clip.content for clip in usable if clip.content not in first]
        found.append(fold(rest[: max(1, int(_SHARE * len(chosen)))]))
    return [each for each in found if each.fitted and each.tested]
