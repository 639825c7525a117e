"""What the symbols of a language of motion mean: the actions and the clips that go with each."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ec2_jax.analysis.language import entropy
from ec2_jax.analysis.report import Card, Media, Outcome, Section
from ec2_jax.data.video import encode_mp4, fit_frame

_CLIPS = 3  # Side by side in a film.
_AROUND = np.arange(-1, 4)  # A clip's frames, counted from that of the message.
_FILM_RATE = 5


class Narrated(NamedTuple):
    """A video, with a message and a mean action for each frame."""

    task: str
    film: Callable[[], Iterable[np.ndarray]]
    messages: Int[np.ndarray, "time symbol"]
    actions: Float[np.ndarray, "time action"]


def lexicon(videos: Sequence[Narrated], action_names: Sequence[str]) -> Outcome:
    messages, actions = (
        np.concatenate([getattr(v, name) for v in videos]) for name in ("messages", "actions")
    )
    moments = [(video, frame) for video in videos for frame in range(len(video.messages))]
    names = action_names or [f"action {column}" for column in range(actions.shape[1])]
    scores = _standardised(actions)
    correlations = _standardised(messages).T @ scores / len(scores)
    table, cards = [("Symbol", "Entropy, bits", *names)], []
    for symbol, (values, row) in enumerate(zip(messages.T, correlations, strict=True)):
        table.append((str(symbol), f"{entropy(values):.1f}", *(f"{each:+.2f}" for each in row)))
        for level in np.unique([values.min(), values.max()]):
            said = np.flatnonzero(values == level)
            typical = said[np.argsort(np.square(scores[said] - scores[said].mean(0)).sum(1), kind="stable")]
            means = ", ".join(f"{n} = {x:.2g}" for n, x in zip(names, actions[said].mean(0), strict=True))
            lines = [f"Said in {len(said):,} of the {len(values):,} frames.", f"Mean: {means}."]
            cards.append(_card(f"Symbol {symbol} at level {level}", map(moments.__getitem__, typical), lines))
    summary = {
        "motion_message_entropy": entropy(messages),
        "motion_symbol_entropy": float(np.mean(list(map(entropy, messages.T)))),
        "motion_action_correlation": float(np.abs(correlations).max(1).mean()),
    }
    text = (
        f"A message describes the motion from one frame to the next. These are {len(messages):,} messages "
        f"from {len(videos):,} videos. The table correlates each symbol's level with each action. Videos "
        "have no true actions, so these are the labels, which are decoded from the messages. Each film "
        "shows typical moments of a symbol's lowest or highest level, from different tasks if it can."
    )
    details = {"motion_correlations": correlations.round(3).tolist()}
    return Outcome(summary, details, [Section("The language of motion", text, table=table, cards=cards)])


def _standardised(table: np.ndarray) -> np.ndarray:
    return (table - table.mean(0)) / np.maximum(table.std(0), 1e-6)


def _card(title: str, moments: Iterable[tuple[Narrated, int]], lines: Sequence[str]) -> Card:
    by_task: dict[str, list[tuple[Narrated, int]]] = {}
    for video, frame in moments:
        by_task.setdefault(video.task, []).append((video, frame))
    chosen = list(filter(None, itertools.chain(*itertools.zip_longest(*by_task.values()))))[:_CLIPS]
    clips = []
    for video, frame in chosen:
        frames = list(itertools.islice(video.film(), frame + int(_AROUND[-1]) + 1))
        clips.append([frames[time] for time in (frame + _AROUND).clip(0, len(frames) - 1)])
    side = min(min(clip[0].shape[:2]) for clip in clips)
    film = [np.hstack([fit_frame(each, side, 1.0) for each in frames]) for frames in zip(*clips, strict=True)]
    tasks = ", ".join(dict.fromkeys(video.task for video, _ in chosen))
    return Card(Media("video/mp4", encode_mp4(film, _FILM_RATE)), title, [*lines, tasks])
