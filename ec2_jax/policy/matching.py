"""Maps a new sentence to one that the policy was taught, or refuses it.

The encoder says how alike two sentences or two words are. A reading of the words rules out the likenesses
that mislead: an opposite, a negation, another action or another thing.
"""

import dataclasses
import functools
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ec2_jax.backbones.minilm import SentenceEncoder, download_encoder
from ec2_jax.data.sentences import wording
from ec2_jax.errors import UnknownInstructionError
from ec2_jax.policy import lexicon
from ec2_jax.policy.reading import Reading, read

# Cosines, set on benchmarks/wordings/development.toml.
_LIKE_SENTENCE = 0.4
_LIKE_WORD = 0.7
_LIKE_COMPOUND = 0.45  # "Football" and "ball".
_LIKE_VERB = 0.7
_LIKE_MOTION = 0.84
_DIFFERENCE = 0.05  # The cost of each word that only one of the two sentences has.
_MARGIN = 0.02  # By which the best task must lead.
_MOST_LISTED = 60
# Given a word alone, the encoder takes "tap" or "stick" for a noun.
_AS_VERB, _AS_MOTION = "{} the object", "{} the object into the box"


class Match(NamedTuple):
    task: str
    sentence: str  # What the GPT is given.


class _Candidate(NamedTuple):
    score: float
    differences: int
    match: Match
    reading: Reading
    by_path: bool  # Its verb is another, but it moves the same things the same way.
    opposed: bool  # Its verb may be an opposite. That is a guess, so it cannot win but is still a rival.


class _Task(NamedTuple):
    """All that a task's sentences say between them."""

    verbs: set[str]  # Those that the lexicon lacks.
    listed_verbs: set[str]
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
        candidates = self._candidates(text)
        if all(each.opposed for each in candidates):
            raise self._refusal(f"The policy was taught nothing like {text!r}.", self.taught)
        best, *others = sorted(candidates, key=_rank, reverse=True)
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
        things = set(said.things).union(*(self._tasks[match.task].things for _, match, _ in near))
        words, found = _Words(self.encoder, things), []
        for cosine, match, reading in near:
            task = self._tasks[match.task]
            if (differences := _differences(said, reading, task, words)) is None:
                continue
            by_path = not _same_action(said, task, words)
            if not by_path or _same_path(said, reading, words):
                score = cosine - _DIFFERENCE * (differences + by_path)
                opposed = by_path and _other_force(said, reading, words)
                found.append(_Candidate(score, differences + by_path, match, reading, by_path, opposed))
        return list({each.match.task: each for each in sorted(found, key=_rank)}.values())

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
        tasks = {task: _Task(set(), set(), set(), set(), {}) for task in self.taught}
        for match, reading in zip(self._matches, self._readings, strict=True):
            task = tasks[match.task]
            task.verbs.update(filter(None, [reading.verb]))
            task.listed_verbs.update(reading.listed_verbs)
            task.actions.update(reading.actions)
            task.things.update(reading.things)
            for contrast, sides in reading.sides.items():
                task.sides.setdefault(contrast, set()).update(sides)
        return tasks


class _Words:
    """Compares single words. Where they are all the same, it never calls the encoder."""

    def __init__(self, encoder: SentenceEncoder, things: set[str]) -> None:
        self._encoder = encoder
        self._things = things  # Encoded with the first word, as one call is quicker than many.
        self._known: dict[str, np.ndarray] = {}

    def among(self, word: str, others: Collection[str]) -> bool:
        return word in others or any(
            cosine >= (_LIKE_COMPOUND if _compounds(word, other) else _LIKE_WORD) and not _undoes(word, other)
            for other, cosine in self._cosines(word, others).items()
        )

    def means(self, verb: str, own: set[str], rivals: set[str]) -> bool:
        """Whether the verb is like one of `own`, and more so than like any rival."""
        if verb in own or not own:
            return verb in own
        cosines = self._cosines(verb, own | rivals, _AS_VERB)
        best = max(cosines, key=cosines.__getitem__)
        return best in own and cosines[best] >= _LIKE_VERB and not _undoes(verb, best)

    def force(self, verb: str) -> str:
        cosines = self._cosines(verb, ("push", "pull"), _AS_VERB)
        return max(cosines, key=cosines.__getitem__)

    def moves(self, verb: str) -> bool:
        """As "fling" does, and "wash" does not."""
        own, *motions = self._vectors([verb, *sorted(lexicon.MOTIONS)], _AS_MOTION)
        centre = np.mean(motions, 0)
        return bool(own @ centre >= _LIKE_MOTION * np.linalg.norm(centre))

    def _cosines(self, word: str, others: Collection[str], frame: str = "{}") -> dict[str, float]:
        own, *rest = self._vectors([word, *sorted(others)], frame)
        return {other: float(own @ vector) for other, vector in zip(sorted(others), rest, strict=True)}

    def _vectors(self, words: list[str], frame: str) -> list[np.ndarray]:
        texts = [frame.format(word) for word in words]
        new = sorted(self._things.union(texts) - self._known.keys())
        self._known.update(zip(new, self._encoder(new), strict=True))
        return [self._known[text] for text in texts]


def _compounds(word: str, other: str) -> bool:
    return word.endswith(other) or other.endswith(word)


def _undoes(word: str, other: str) -> bool:
    """As "unfold" does "fold", and "detach" does "attach"."""
    return any(word.startswith(prefix) != other.startswith(prefix) for prefix in ("un", "dis", "de"))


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
        rivals = lexicon.ACTIONS.keys() - task.actions
        return said.verb in task.things or words.means(said.verb, task.verbs | task.listed_verbs, rivals)
    return bool(
        said.actions & task.actions
        or any(words.among(word, task.verbs) for word in said.things)
        or (not shared.isdisjoint(lexicon.PARTICLES) and not (said.actions and task.actions))
        or not (task.verbs or task.actions or task.sides)
    )


def _same_path(said: Reading, taught: Reading, words: _Words) -> bool:
    """In "slip the ring over the peg" the preposition says what to do, so any verb of motion serves."""
    paths = said.sides.keys() & taught.sides.keys() & lexicon.PATHS
    if said.phrasal or said.has_steps:
        paths.discard("height")
    destination = said.verb and said.destination & taught.destination
    tool = taught.verb in said.things  # "Hammer the nail", "whack the nail with the hammer".
    if not (paths or destination or tool) or said.sides.keys() & lexicon.OUTCOMES:
        return False
    if not all(words.among(word, said.things) for word in taught.things):
        return False
    return all(
        words.moves(each.verb) if each.verb else not each.actions.isdisjoint(lexicon.MOTIONS)
        for each in (said, taught)
    )


def _other_force(said: Reading, taught: Reading, words: _Words) -> bool:
    """As "haul" is nearer to "pull" than to "push"."""
    return any(
        one.verb and "force" in other.sides and words.force(one.verb) not in other.sides["force"]
        for one, other in ((said, taught), (taught, said))
    )


def _differences(said: Reading, taught: Reading, task: _Task, words: _Words) -> int | None:
    """How many words one sentence has and the other lacks. None if they are about different things."""
    added = [word for word in said.things if not words.among(word, task.things | task.verbs)]
    dropped = [word for word in taught.things if not words.among(word, {said.verb, *said.things})]
    if added and (dropped or said.has_steps or len(added) == len(said.things)):
        return None
    if said.moved and said.moved.issubset(added) and said.sides.keys().isdisjoint(lexicon.OUTCOMES):
        return None  # It moves something else to the taught thing.
    if dropped and (taught.has_steps or len(dropped) == len(taught.things)):
        return None
    return len(added) + len(dropped) + len(said.sides.keys() - task.sides.keys())


def _rank(candidate: _Candidate) -> tuple[bool, float]:
    return not candidate.opposed, candidate.score


def _rivals(best: _Candidate, other: _Candidate) -> bool:
    """The encoder's word is never taken between opposites, of which the text names neither."""
    ours, theirs = best.reading, other.reading
    opposite = set(ours.things) == set(theirs.things) and any(
        sides != theirs.sides.get(contrast, sides) for contrast, sides in ours.sides.items()
    )
    doubtful = opposite or best.by_path
    return best.score - other.score < _MARGIN or (doubtful and other.differences <= best.differences)
