"""A sweep's cells, gathered into the groups behind each figure."""

import collections
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ec2_jax.analysis.statistics import stratified_interval


class Cell(NamedTuple):
    """One policy, fitted and scored. The order of the fields is the order of the work."""

    seed: int
    method: str
    task: str
    camera: str
    demonstrations: int
    instruction: str


class Group(NamedTuple):
    suite: str
    demonstrations: int
    instruction: str
    method: str


# Each group's rates. None while a cell is missing: a mean of the rest would mislead.
Scores = Mapping[Group, Float[np.ndarray, "task run"] | None]


class Estimate(NamedTuple):
    """In points, with a 95% interval unless there is only one run."""

    mean: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.low is None else f" ({self.low:.1f} to {self.high:.1f})")


def estimate(rates: Float[np.ndarray, "task run"]) -> Estimate:
    bounds = stratified_interval(rates) if rates.shape[1] > 1 else ()
    return Estimate(*(round(100 * float(value), 1) + 0.0 for value in (rates.mean(), *bounds)))


def group_scores(
    rates: Mapping[Cell, float | None], suites: Mapping[str, str], runs: Collection[tuple[int, str]]
) -> Scores:
    """`suites` has each task's, and `runs` are seeds and cameras. Other tasks and runs are left out."""
    tasks = collections.defaultdict(list)
    for task, suite in suites.items():
        tasks[suite].append(task)
    scores = {}
    for group in {
        Group(suites[cell.task], cell.demonstrations, cell.instruction, cell.method)
        for cell in rates
        if cell.task in suites and (cell.seed, cell.camera) in runs
    }:
        rows = [
            [rates.get(Cell(seed, group.method, task, camera, *group[1:3])) for seed, camera in runs]
            for task in tasks[group.suite]
        ]
        scores[group] = None if None in itertools.chain(*rows) else np.array(rows)
    return dict(sorted(scores.items()))
