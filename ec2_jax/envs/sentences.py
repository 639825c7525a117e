"""Templated instructions: `{a|b}` is a choice, and `<side>` is the way the object went on screen."""

import itertools
import re

import numpy as np

from ec2_jax.envs.tasks import TASKS

_OPENINGS = ("", "", "", "please ", "now ", "can you ")


def all_sentences(task: str, side: str | None = None) -> list[str]:
    """The plain sentence first. Those that name a side are left out if there is none."""
    sentences = [
        "".join(words)
        for template in TASKS[task].templates
        for words in itertools.product(*(part.split("|") for part in re.split("[{}]", template)))
    ]
    return [s.replace("<side>", side or "") for s in sentences if side or "<side>" not in s]


def draw_sentences(task: str, side: str | None, rng: np.random.Generator, count: int = 3) -> list[str]:
    """The plain sentence and up to `count` paraphrases."""
    sentences = all_sentences(task, side)
    drawn = [str(rng.choice(_OPENINGS)) + str(rng.choice(sentences)) for _ in range(count)]
    return list(dict.fromkeys([sentences[0], *drawn]))
