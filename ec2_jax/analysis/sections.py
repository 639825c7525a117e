"""Results as sections of the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ec2_jax.analysis import figures
from ec2_jax.analysis.report import Card, Media, Section
from ec2_jax.analysis.statistics import wilson_interval
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.video import encode_mp4, spanning_indices

Record = Mapping[str, Any]  # One evaluation, as results.json holds it.

_FILM_FRAMES = 300  # A longer clip is sampled, and plays faster.
_SHEET_FRAMES = 4
_DISTRACTORS = {
    "accuracy": "All of them",
    "same_task": "The round's clips of the same task",
    "reversed": "The target reversed",
    "shuffled": "The target shuffled",
}
_PREDICTORS = {
    "emergent": "The clip's emergent message",
    "emergent_wrong_prompt": "Another task's message",
    "natural": "The clip's sentence",
    "natural_wrong_prompt": "Another task's sentence",
    "interpolate": "No model: interpolating the visible frames",
    "repeat": "No model: repeating the nearest visible frame",
}


def rate(successes: int, trials: int) -> str:
    low, high = wilson_interval(successes, trials)
    return f"{successes / trials:.1%} ({successes}/{trials}; {low:.1%} to {high:.1%})"


def pooled(records: Sequence[Record]) -> tuple[int, int]:
    outcomes = [bool(episode["success"]) for record in records for episode in record["episodes"]]
    return sum(outcomes), len(outcomes)


def curves_section(title: str, rows: Sequence[Mapping[str, float]]) -> Section:
    return Section(title, "Each point is the mean over the steps since the one before.", figures.curves(rows))


def game_summary(game: Record, suffix: str = "") -> dict[str, float]:
    return {
        (name if name == "accuracy" else f"accuracy_{name}") + suffix: wins / rounds
        for name, (wins, rounds) in game["wins"].items()
    }


def game_section(games: Mapping[str, Record]) -> Section:
    """By the heading of each one's column. They all played the same rounds."""
    game = next(iter(games.values()))
    text = (
        f"From the discrete message alone, the listener picks one of {game['clips_per_round']} "
        "held-out clips of one camera, or the target reversed or shuffled. "
        "Intervals are 95% and treat rounds as "
        f"independent, though they reuse {game['held_out_clips']} clips."
    )
    rows = [
        (_DISTRACTORS[name], *(rate(*each["wins"][name]) for each in games.values())) for name in game["wins"]
    ]
    return Section("The game", text, table=[("Against", *games), *rows])


def completion_section(errors: Mapping[str, float]) -> Section:
    text = (
        "Mean squared error on cropped frames of held-out clips. Guessing the corpus's mean scores about 1."
    )
    rows = [(label, f"{errors[name]:.3f}") for name, label in _PREDICTORS.items() if name in errors]
    return Section("Trajectory completion", text, table=[("Prompt", "Error"), *rows])


def success_section(series: Mapping[str, Sequence[Record]]) -> Section:
    """Each series covers the same tasks."""
    counts = {
        name: {record["task"]: pooled([record]) for record in records}
        | ({"all": pooled(records)} if len(records) > 1 else {})
        for name, records in series.items()
    }
    tasks = next(iter(counts.values()))
    table = [("Task", *counts), *((task, *(rate(*each[task]) for each in counts.values())) for task in tasks)]
    records = [record for each in series.values() for record in each]
    mismatches = dict.fromkeys(mismatch for record in records for mismatch in record["mismatches"])
    return Section(
        "Success",
        " ".join([*mismatches, *protocols(records), "Intervals are Wilson's, 95%."]),
        figures.success_bars(counts),
        table,
    )


def reward_section(records: Sequence[Record]) -> Section:
    def figure(record: Record) -> str:
        bounds = record["reward_interval"]
        return f"{record['best_reward']:.3f}" + (" ({:.3f} to {:.3f})".format(*bounds) if bounds else "")

    mismatches = dict.fromkeys(mismatch for record in records for mismatch in record["mismatches"])
    text = "The mean of each episode's highest reward. Intervals are 95%, from a bootstrap over episodes."
    rows = [(each["task"], str(len(each["episodes"])), figure(each)) for each in records]
    return Section(
        "Best reward", " ".join([*mismatches, text]), table=[("Task", "Episodes", "Best reward"), *rows]
    )


def protocol(record: Record) -> str:
    rule = rule_in_words(record["horizon"], record["rule"], record.get("perturbation", ""))
    return (
        f"{rule} Engine {record['engine']}, "
        f"{record['camera']} camera, {record['image_size']} px, seed {record['seed']}."
    )


def rule_in_words(horizon: int, rule: str, perturbation: str) -> str:
    when = {"any": "at any step", "last": "at the last step", "held": "for more than 5 steps"}[rule]
    perturbed = f" Perturbation: {perturbation}." if perturbation else ""
    return f"An episode succeeds if the task is solved {when} of {horizon}.{perturbed}"


def protocols(records: Sequence[Record]) -> list[str]:
    """Tasks of different suites have different ones, and then each names its tasks."""
    tasks: dict[str, dict[str, None]] = {}
    for record in records:
        tasks.setdefault(protocol(record), {})[record["task"]] = None
    return list(tasks) if len(tasks) == 1 else [f"{', '.join(own)}: {text}" for text, own in tasks.items()]


def rollout_card(record: Record, index: int, film: bytes) -> Card:
    episode = record["episodes"][index]
    outcome = f"Solved in {episode['first_success']} steps" if episode["success"] else "Failed"
    lines = [outcome] * (episode["success"] is not None)
    lines += [f"Best reward {episode['best_reward']:.3f}"] if "best_reward" in episode else []
    return Card(
        Media("video/mp4", film),
        f"{record['task']}, episode {index}",
        [f"Instruction: {episode['instruction']}", *lines],
    )


def episode_card(episode: Episode, *lines: str) -> Card:
    stride = -(-len(episode) // _FILM_FRAMES)
    frames = [episode.frame(index) for index in range(0, len(episode), stride)]
    film = Media("video/mp4", encode_mp4(frames, min(episode.fps or 10, 100) / stride**0.5))
    return Card(
        film, episode.task or episode.id, [*(f"“{text}”" for text in episode.instructions[-1:]), *lines]
    )


def contact_card(episode: Episode) -> Card:
    """Frames from first to last, with a row for each camera."""
    times = spanning_indices(len(episode), _SHEET_FRAMES).tolist()
    rows = [np.hstack([episode.view(camera).frame(time) for time in times]) for camera in episode.cameras]
    width = max(row.shape[1] for row in rows)
    sheet = np.vstack(
        [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=255) for row in rows]
    )
    sentences = [f"“{text}”" for text in episode.instructions] or ["No sentence"]
    return Card(Media("image/png", encode_png(sheet)), episode.id, [*sentences, f"{len(episode)} frames"])
