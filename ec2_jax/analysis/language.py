"""Measures of an emergent language. Entropy, topographic similarity and disentanglement are as in EGG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

Messages = Int[np.ndarray, "clip token"]
Attributes = Int[np.ndarray, "clip attribute"]

_PERMUTATIONS = 999
_LEAST_CLIPS = 5  # That a token or a word must occur in, and be absent from.


def entropy(*columns: np.ndarray) -> float:
    """Of the rows that the columns make together, in bits."""
    return float(stats.entropy(np.unique(np.column_stack(columns), axis=0, return_counts=True)[1], base=2))


def topographic_similarity(inputs: Float[np.ndarray, "clip dim"], messages: Messages) -> float:
    """Spearman's correlation of the messages' edit distances with the inputs' cosine distances."""
    edits = _edit_distances(*messages[np.array(np.triu_indices(len(messages), 1))])
    return float(stats.spearmanr(pdist(inputs, "cosine"), edits).statistic) if len(set(edits)) > 1 else 0.0


def _edit_distances(one: Messages, other: Messages) -> Int[np.ndarray, "pair"]:
    places = np.arange(one.shape[1] + 1)
    row = np.tile(places, (len(one), 1))
    for token in one.T:
        kept_or_changed = np.minimum(row[:, :-1] + (token[:, None] != other), row[:, 1:] + 1)
        row = (
            np.minimum.accumulate(np.column_stack([row[:, 0] + 1, kept_or_changed]) - places, axis=1) + places
        )
    return row[:, -1]


def positional_disentanglement(attributes: Attributes, messages: Messages) -> float:
    """How much more a position tells of one attribute than of any other (Chaabouni et al., 2020)."""
    gaps = []
    for column in messages.T:
        if own := entropy(column):
            second, first = sorted(own + entropy(each) - entropy(column, each) for each in attributes.T)[-2:]
            gaps.append((first - second) / own)
    return float(np.mean(gaps)) if gaps else 0.0


def bag_disentanglement(attributes: Attributes, messages: Messages) -> float:
    """The same of each token's count. EGG leaves out token 0, which ends its messages; here it is a token."""
    return positional_disentanglement(attributes, (messages[..., None] == np.unique(messages)).sum(1))


def r_squared(
    inputs: Float[np.ndarray, "clip dim"], targets: Float[np.ndarray, "clip dim"], held_out: np.ndarray
) -> float:
    """The paper's equation 8, on held-out clips: a wide regression fits any training set."""
    fitted = RidgeCV(len(inputs) * inputs.var() * np.logspace(-4, 1, 11) + 1e-9).fit(
        inputs[~held_out], targets[~held_out]
    )
    return float(
        r2_score(targets[held_out], fitted.predict(inputs[held_out]), multioutput="variance_weighted")
    )


class Pairing(NamedTuple):
    word: str
    token: int
    correlation: float  # Of the two's presence, over the clips.
    p_value: float  # How often shuffled sentences give so high a correlation to any pair at all.
    clips: list[int]  # Those that have both.


def token_words(messages: Messages, words: Sequence[set[str]], rng: np.random.Generator) -> list[Pairing]:
    """Each word's closest token, the closest pairs first."""

    def presence(sets: Sequence[set]) -> tuple[list, np.ndarray]:
        items = sorted(set().union(*sets))
        table = np.array([[item in each for item in items] for each in sets], np.float32)
        varies = np.minimum(table.sum(0), len(sets) - table.sum(0)) >= _LEAST_CLIPS
        return [item for item, kept in zip(items, varies, strict=True) if kept], table[:, varies]

    (tokens, has_token), (names, has_word) = (
        presence([set(each) for each in messages.tolist()]),
        presence(words),
    )
    if not tokens or not names:
        return []
    left, right = stats.zscore(has_word).T / len(messages), stats.zscore(has_token)
    null = np.array([(left @ rng.permutation(right)).max() for _ in range(_PERMUTATIONS)])
    pairings = []
    for row, (name, correlations) in enumerate(zip(names, left @ right, strict=True)):
        best = int(correlations.argmax())
        chance = (1 + (null >= correlations[best] - 1e-6).sum()) / (1 + _PERMUTATIONS)
        both = np.flatnonzero(has_word[:, row] * has_token[:, best]).tolist()
        pairings.append(Pairing(name, tokens[best], float(correlations[best]), float(chance), both))
    return sorted(pairings, key=lambda each: -each.correlation)
