"""Sentences from labels, and which of them say the same."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable

from ec2_jax.data.limits import SENTENCE_TOKENS
from ec2_jax.errors import UserError

_LONGEST = 16 * SENTENCE_TOKENS  # Characters. A token of prose has about four.
_STOPS = " .,;:!?\u2026\u3002"


def check_length(sentence: str, where: object) -> None:
    """Without a tokenizer, so by what no sentence within the limit could have."""
    if len(sentence) > _LONGEST:
        size = f"{len(sentence):,} characters"
    elif (words := len(sentence.split())) > SENTENCE_TOKENS:
        size = f"{words} words"
    else:
        return
    raise UserError(f"{where} has a sentence of {size}. Shorten it to {SENTENCE_TOKENS} tokens.")


@functools.lru_cache(maxsize=4096)
def wording(sentence: str) -> str:
    """Equal for sentences that differ only in case, spacing or punctuation. "-5" and "1.5" stay whole."""

    def blank(mark: re.Match[str]) -> str:
        return " " * (mark[0] not in "'\u2019") if unicodedata.category(mark[0])[0] == "P" else mark[0]

    folded = unicodedata.normalize("NFKC", sentence).casefold()
    return " ".join(re.sub(r"(?![-.,]\d)[\W_]", blank, folded).split()) or folded


def in_turn(labels: Iterable[str]) -> str:
    """One sentence from a label per frame. Labels that change are steps of the task, not paraphrases."""
    changes = [label.strip() for label, _ in itertools.groupby(labels)]
    if long := [label for label in changes if len(label) > _LONGEST]:
        return long[0]  # To be refused, before any more work is done on it.
    steps = [next(same) for _, same in itertools.groupby(filter(None, changes), wording)]
    return ", then ".join([*(step.rstrip(_STOPS) for step in steps[:-1]), *steps[-1:]])
