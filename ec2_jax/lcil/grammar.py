"""Templated sentences for the routes. A sentence is one choice from each of its route's slots."""

import difflib
import functools
import math
import re
import zlib

import numpy as np
from jaxtyping import Int

from ec2_jax.errors import UserError
from ec2_jax.lcil.town import LANDMARKS, ROUTES, Route

LONGEST = 31
PADDING = -1

_OPENINGS = (
    *("start driving and", "set off and", "head north and", "please drive and", "now you should"),
    *("move forward and", "pull away and"),
)
_ENDINGS = (
    *("and stop there", "then park safely", "and finish here", "until we arrive", "to get home"),
    *("and slow down", "then wait outside"),
)
_LINKS = ("then", "and then", "next", "after that", "and", "later")
_TURNS = ("turn {}", "go {}", "take a {}", "bear {}", "steer {}", "make a {}", "swing {}")
_STRAIGHT = ("go straight", "keep straight", "continue straight on", "carry on", "do not turn", "drive ahead")
_PLACES = (("bakery", "shop"), ("school", "playground"), ("church", "tower"))
_BEARINGS = ("southern", "middle", "northern")


def _clauses(number: int, turn: str) -> tuple[str, ...]:
    moves = _STRAIGHT if turn == "straight" else [move.format(turn) for move in _TURNS]
    names = (
        *_PLACES[number],
        *(f"{_BEARINGS[number]} {kind}" for kind in ("junction", "crossing", "corner")),
    )
    places = [f"{word} the {name}" for word in ("at", "by", "near") for name in names]
    return tuple(
        each for move in moves for place in places for each in (f"{move} {place}", f"{place} {move}")
    )


@functools.cache
def slots(route: Route) -> tuple[tuple[str, ...], ...]:
    clauses = [_clauses(number, turn) for number, turn in enumerate(route) if turn]
    bare = ("",) * (len(clauses) > 1)  # A single clause would be too short alone.
    linked = [slot for clause in clauses for slot in (_LINKS, clause)][1:]
    return ((*_OPENINGS, *bare), *linked, (*_ENDINGS, *bare))


def sentence_count() -> int:
    return sum(math.prod(map(len, slots(route))) for route in ROUTES)


WORDS = tuple(
    sorted({word for route in ROUTES for slot in slots(route) for each in slot for word in each.split()})
)
_IDS = {word: index for index, word in enumerate(WORDS)}


def is_held_out(sentence: str) -> bool:
    """A fifth of them, by their words alone, so that no seed trains on another's test."""
    return zlib.crc32(sentence.encode()) % 5 == 0


def draw(route: Route, count: int, rng: np.random.Generator, held_out: bool) -> list[str]:
    found: list[str] = []
    while len(found) < count:
        columns = [np.array(slot, object)[rng.integers(len(slot), size=count)] for slot in slots(route)]
        sentences = (" ".join(parts).strip() for parts in zip(*columns, strict=True))
        found += [each for each in sentences if is_held_out(each) == held_out]
    return found[:count]


def encode(sentence: str) -> Int[np.ndarray, "token"]:
    """Ignores case and punctuation, and pads to `LONGEST`."""
    words = re.findall(r"\w+(?:['\u2019]\w+)?", sentence.lower()) if isinstance(sentence, str) else []
    if unknown := [word for word in dict.fromkeys(words) if word not in _IDS]:
        hints = [
            f"{word!r}" + "".join(f" ({near}?)" for near in difflib.get_close_matches(word, WORDS, 1))
            for word in unknown
        ]
        raise UserError(f"The car does not know {', '.join(hints)}. It knows: {', '.join(WORDS)}.")
    if not 0 < len(words) <= LONGEST:
        raise UserError(
            f"The sentence has {len(words)} words. Give 1 to {LONGEST}, saying what to do at the "
            f"{', '.join(LANDMARKS)}."
        )
    return np.array([_IDS[word] for word in words] + [PADDING] * (LONGEST - len(words)), np.int32)
