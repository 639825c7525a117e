"""What a sentence says, word by word: its verbs, its things, and its side of each contrast."""

import itertools
import re
from typing import NamedTuple

from ec2_jax.data.sentences import wording
from ec2_jax.policy import lexicon

_VERBS = frozenset().union(*lexicon.ACTIONS.values())
_LISTED = _VERBS.union(*lexicon.CONTRASTS.values())
_ALSO_NOUNS = _VERBS | {"can", "hand", "latch", "lock"}  # After "the".
_IDIOM = re.compile(rf"\b({'|'.join(lexicon.IDIOMS)})\b")
_STOP_DOING = re.compile(r"\b(stop|quit) (?=\w+ing\b)")
_TO_THE_SPEAKER = re.compile(r"\bto me\b|\bme(?= the\b)")  # A destination, unlike "for me".
_ENDING = re.compile(r"(\w{2,}?)(ing|ed|es|s)")


class Reading(NamedTuple):
    negated: bool
    verb: str  # The leading verb if the lexicon lacks it, or else empty.
    phrasal: bool  # "Up" or "down" follows that verb at once, as in "tear up", and so names no direction.
    listed_verbs: tuple[str, ...]  # Those that say what is to be done.
    has_steps: bool
    actions: frozenset[str]
    sides: dict[str, tuple[str, ...]]  # By contrast, in the sentence's order.
    things: tuple[str, ...]  # All its other words.
    moved: frozenset[str]  # The things and colours that come only before a destination's preposition,
    destination: frozenset[str]  # and those that come only after.
    source: frozenset[str]  # The things that follow "from".


def read(sentence: str) -> Reading:
    text = _STOP_DOING.sub("not ", _IDIOM.sub(lambda idiom: lexicon.IDIOMS[idiom[0]], wording(sentence)))
    words = [_stem(word) for word in _TO_THE_SPEAKER.sub("the person", text).split()]
    nouns = [word for before, word in itertools.pairwise(words) if before == "the" and word in _ALSO_NOUNS]
    told = [word for word in words if word not in lexicon.FILLERS | lexicon.NEGATIONS]
    for noun in filter(told.__contains__, nouns):
        told.remove(noun)
    verb = _unlisted_verb(words, told)
    unlisted = [word for word in told if word not in _LISTED and word != verb]
    things = {word: lexicon.SYNONYMS.get(word, word) for word in unlisted + nouns}
    verbs = [word for word in told if word in _VERBS]
    steps = any(word in ("and", "then") for word in words[words.index(told[0]) :]) if told else False
    if steps:  # In "pick up the cup and put it away", the last verb says what is to be done.
        verbs = verbs[-1:]
    sides = {name: _sides(name, told) for name in lexicon.CONTRASTS}
    named = things | lexicon.CONTRASTS["colour"]
    first = next((at for at, word in enumerate(words) if word in named), len(words))
    cut = next((at for at in range(first, len(words)) if words[at] in lexicon.DESTINATIONS), len(words))
    before, after = (frozenset(named[w] for w in part if w in named) for part in (words[:cut], words[cut:]))
    origin = words[words.index("from") :] if "from" in words else []
    origin = list(itertools.takewhile(lambda word: word not in lexicon.DESTINATIONS, origin))
    source = frozenset(things[word] for word in origin if word in things)
    return Reading(
        negated=not lexicon.NEGATIONS.isdisjoint(words),
        verb=verb,
        phrasal=bool(verb) and words[words.index(verb) + 1] in ("up", "down"),
        listed_verbs=tuple(verbs),
        has_steps=steps,
        actions=frozenset(action for action, own in lexicon.ACTIONS.items() if own.intersection(verbs)),
        sides={name: found for name, found in sides.items() if found},
        things=tuple(dict.fromkeys(word for word in things.values() if not _is_number(word))),
        moved=before - after,
        destination=after - before - source,
        source=source,
    )


def _stem(word: str) -> str:
    """A listed word without its ending. The encoder copes with the endings of the rest."""
    if word in _LISTED or not (match := _ENDING.fullmatch(word)):
        return word
    stems = (match[1], match[1] + "e", match[1][:-1] if match[1][-1] == match[1][-2] else "")
    return next((stem for stem in stems if stem in _LISTED or stem in lexicon.SYNONYMS), word)


def _unlisted_verb(words: list[str], told: list[str]) -> str:
    """An imperative's first word, known by the article or particle that follows it."""
    if not told or told[0] in _LISTED:
        return ""
    at = words.index(told[0])
    if not lexicon.DETERMINERS.isdisjoint(words[:at]):
        return ""
    return told[0] if not lexicon.DETERMINERS.isdisjoint(words[at + 1 : at + 3]) else ""


def _sides(contrast: str, words: list[str]) -> tuple[str, ...]:
    groups = lexicon.CONTRASTS[contrast]
    found = [
        groups.get(word, word)
        for word in words
        if word in groups or (contrast == "number" and _is_number(word))
    ]
    return tuple(found[:1] if contrast in lexicon.PARTICLES else dict.fromkeys(found))


def _is_number(word: str) -> bool:
    return any(map(str.isdigit, word))
