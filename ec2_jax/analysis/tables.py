"""A sweep's cells as tables of success rates."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ec2_jax.analysis.report import Section
from ec2_jax.analysis.statistics import stratified_interval
from ec2_jax.config import Modality


class Cell(NamedTuple):
    """One policy, fitted and scored. The order of the fields is the order of the work."""

    seed: int
    method: str
    task: str
    camera: str
    demonstrations: int
    instruction: Modality


class Group(NamedTuple):
    """The cells behind one figure."""

    suite: str
    demonstrations: int
    instruction: Modality
    method: str


def group_scores(
    rates: Mapping[Cell, float | None], suites: Mapping[str, str]
) -> dict[Group, np.ndarray | None]:
    """Each group's rates by task and run. None while a cell is missing: a mean of the rest would mislead."""
    members: dict[Group, dict[str, list[float | None]]] = {}
    for cell, rate in rates.items():
        group = Group(suites[cell.task], cell.demonstrations, cell.instruction, cell.method)
        members.setdefault(group, {}).setdefault(cell.task, []).append(rate)
    return {
        group: None if None in itertools.chain(*tasks.values()) else np.array(list(tasks.values()))
        for group, tasks in members.items()
    }


def success_section(scores: Mapping[Group, np.ndarray | None], methods: Sequence[str]) -> Section:
    def figure(values: np.ndarray | None, sign: str = "") -> str:
        if values is None:
            return "unfinished"
        mean = f"{100 * values.mean():{sign}.1f}"
        bounds = (f"{100 * bound:{sign}.1f}" for bound in stratified_interval(values))
        return f"{mean} ({' to '.join(bounds)})" if values.shape[1] > 1 else mean

    rows = []
    for group in sorted(scores, key=lambda each: (*each[:3], methods.index(each.method))):
        own, first = scores[group], scores.get(group._replace(method=methods[0]))
        lead = "" if group.method == methods[0] or first is None or own is None else figure(first - own, "+")
        rows.append((*map(str, group), figure(own), lead))
    header = ("Suite", "Demonstrations", "Instruction", "Method", "Success %", f"Paired lead of {methods[0]}")
    text = "Intervals are 95%, from a bootstrap over each task's runs. A run is one seed and camera."
    return Section("Success", text, table=[header, *rows])
