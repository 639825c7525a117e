"""Maps a new sentence to one that the policy was taught, or refuses it.

The encoder says how alike two sentences or two words are. A reading of the words rules out the likenesses
that mislead: an opposite, a negation, another action or another thing.
"""

import dataclasses
import functools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ec2_jax.backbones.minilm import SentenceEncoder, download_encoder
from ec2_jax.data.sentences import wording
from ec2_jax.errors import UnknownInstructionError
from ec2_jax.policy import lexicon
from ec2_jax.policy.reading import Reading, read

# Cosines, set on benchmarks/wordings/development.toml.
_LIKE_SENTENCE = 0.5
_LIKE_WORD = 0.7
_LIKE_VERB = 0.55
_DIFFERENCE = 0.05  # The cost of each word that only one of the two sentences has.
_MARGIN = 0.02  # By which the best task must lead.
_MOST_LISTED = 60


class Match(NamedTuple):
    task: str
    sentence: str  # What the GPT is given.


class _Candidate(NamedTuple):
    score: float
    differences: int
    match: Match
    reading: Reading


class _Task(NamedTuple):
    """All that a task's sentences say between them."""

    verbs: set[str]
    actions: set[str]
    things: set[str]
    sides: dict[str, set[str]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Matcher:
    taught: dict[str, list[str]]  # Each task's sentences.
    encoder: SentenceEncoder
    vectors: Float[np.ndarray, "sentence dim"]  # In the order of `taught`.

    @classmethod
    def fit(cls, lessons: Iterable[tuple[str, Sequence[str]]]) -> "Matcher | None":
        """From each demonstration's task and sentences. None if there is no sentence."""
        taught: dict[str, dict[str, None]] = {}
        for task, sentences in lessons:
            for sentence in sentences:
                taught.setdefault(task, {})[sentence] = None
        if not taught:
            return None
        encoder = download_encoder()
        vectors = encoder([sentence for own in taught.values() for sentence in own])
        return cls({task: list(own) for task, own in taught.items()}, encoder, vectors.astype(np.float16))

    @classmethod
    def from_arrays(cls, taught: dict[str, list[str]], arrays: Mapping[str, Any]) -> "Matcher":
        if (count := sum(map(len, taught.values()))) != len(arrays["vectors"]):
            raise ValueError(f"it lists {count} taught sentences, but has {len(arrays['vectors'])} vectors")
        return cls(taught, SentenceEncoder(arrays["encoder"]), arrays["vectors"])

    def to_arrays(self) -> dict[str, Any]:
        return {"encoder": self.encoder.arrays, "vectors": self.vectors}

    def match(self, text: str) -> Match:
        """A taught sentence passes as it is, without the encoder."""
        if known := self._by_wording.get(text) or self._by_wording.get(wording(text)):
            return known
        if not (candidates := self._candidates(text)):
            raise self._refusal(f"The policy was taught nothing like {text!r}.", self.taught)
        best, *others = sorted(candidates, key=lambda each: -each.score)
        if rivals := [each.match.task for each in others if _rivals(best, each)]:
            raise self._refusal(f"{text!r} could mean more than one task.", [best.match.task, *rivals])
        return best.match

    def _candidates(self, text: str) -> list[_Candidate]:
        """The best sentence of each task that the text could mean."""
        said = read(text)
        likeness = self.vectors @ self.encoder([text])[0]
        near = [
            (float(cosine), match, reading)
            for cosine, match, reading in zip(likeness, self._matches, self._readings, strict=True)
            if cosine >= _LIKE_SENTENCE and not _contradicts(said, reading, self._tasks[match.task])
        ]
        tasks = [self._tasks[match.task] for _, match, _ in near]
        words = _Words(self.encoder, {said.verb, *said.things}.union(*(t.verbs | t.things for t in tasks)))
        found = [
            _Candidate(cosine - _DIFFERENCE * differences, differences, match, reading)
            for (cosine, match, reading), task in zip(near, tasks, strict=True)
            if _same_action(said, task, words)
            and (differences := _differences(said, reading, task, words)) is not None
        ]
        return list({each.match.task: each for each in sorted(found, key=lambda each: each.score)}.values())

    def _refusal(self, reason: str, tasks: Iterable[str]) -> UnknownInstructionError:
        known = [repr(textwrap.shorten(self.taught[task][0], 200)) for task in tasks]
        more = f" and {len(known) - _MOST_LISTED} more" if len(known) > _MOST_LISTED else ""
        return UnknownInstructionError(
            f"{reason} Say one of: {', '.join(known[:_MOST_LISTED])}{more}. Or set strict to False, "
            "and it will act on your sentence all the same."
        )

    @functools.cached_property
    def _matches(self) -> list[Match]:
        return [Match(task, sentence) for task, own in self.taught.items() for sentence in own]

    @functools.cached_property
    def _by_wording(self) -> dict[str, Match]:
        return {key(each.sentence): each for key in (wording, str) for each in reversed(self._matches)}

    @functools.cached_property
    def _readings(self) -> list[Reading]:
        return [read(each.sentence) for each in self._matches]

    @functools.cached_property
    def _tasks(self) -> dict[str, _Task]:
        tasks = {task: _Task(set(), set(), set(), {}) for task in self.taught}
        for match, reading in zip(self._matches, self._readings, strict=True):
            task = tasks[match.task]
            task.verbs.update(filter(None, [reading.verb]))
            task.actions.update(reading.actions)
            task.things.update(reading.things)
            for contrast, sides in reading.sides.items():
                task.sides.setdefault(contrast, set()).update(sides)
        return tasks


class _Words:
    """Compares single words."""

    def __init__(self, encoder: SentenceEncoder, words: set[str]) -> None:
        self._vectors = dict(zip(sorted(words), encoder(sorted(words)), strict=True))

    def among(self, word: str, others: Iterable[str], least: float = _LIKE_WORD) -> bool:
        return any(
            word == other
            or (self._vectors[word] @ self._vectors[other] >= least and not _undoes(word, other))
            for other in others
        )


def _undoes(word: str, other: str) -> bool:
    """As "unfold" does "fold"."""
    return any(word.startswith(prefix) != other.startswith(prefix) for prefix in ("un", "dis"))


def _contradicts(said: Reading, taught: Reading, task: _Task) -> bool:
    swapped = said.moved & taught.destination and said.destination & taught.moved
    backwards = said.source & taught.destination or said.destination & taught.source
    if said.negated != taught.negated or swapped or backwards:
        return True
    for contrast, sides in said.sides.items():
        own = taught.sides.get(contrast, ())
        reordered = sides != own and set(sides) == set(own)  # "From left to right", "from right to left".
        if reordered or not task.sides.get(contrast, set(sides)).issuperset(sides):
            return True
    return False


def _same_action(said: Reading, task: _Task, words: _Words) -> bool:
    shared = said.sides.keys() & task.sides.keys()
    if not shared.isdisjoint(lexicon.OUTCOMES):
        return True
    if said.sides.keys() & {"opening", "locking"}:  # Neither is ever incidental.
        return False
    if said.verb:
        return words.among(said.verb, task.verbs | task.things, _LIKE_VERB)
    return bool(
        said.actions & task.actions
        or any(words.among(word, task.verbs) for word in said.things)
        or (not shared.isdisjoint(lexicon.PARTICLES) and not (said.actions and task.actions))
        or not (task.verbs or task.actions or task.sides)
    )


def _differences(said: Reading, taught: Reading, task: _Task, words: _Words) -> int | None:
    """How many words one sentence has and the other lacks. None if they are about different things."""
    added = [word for word in said.things if not words.among(word, task.things | task.verbs)]
    dropped = [word for word in taught.things if not words.among(word, [said.verb, *said.things])]
    if added and (dropped or said.has_steps or len(added) == len(said.things)):
        return None
    if dropped and (taught.has_steps or len(dropped) == len(taught.things)):
        return None
    return len(added) + len(dropped) + len(said.sides.keys() - task.sides.keys())


def _rivals(best: _Candidate, other: _Candidate) -> bool:
    """The encoder's word is never taken between opposites, of which the text names neither."""
    ours, theirs = best.reading, other.reading
    opposite = set(ours.things) == set(theirs.things) and any(
        sides != theirs.sides.get(contrast, sides) for contrast, sides in ours.sides.items()
    )
    return best.score - other.score < _MARGIN or (opposite and other.differences <= best.differences)
