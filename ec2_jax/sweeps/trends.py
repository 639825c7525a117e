"""The paper's Figures 4 and 5: success against demonstrations, and against the model's size."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ec2_jax.analysis import figures
from ec2_jax.analysis.report import Media
from ec2_jax.config import SIZES
from ec2_jax.sweeps.scores import Estimate, Scores, estimate
from ec2_jax.sweeps.tables import Table, label

Point = tuple[str, str, str, Estimate]  # Panel, line, place on the axis, and value.

_COLUMNS = 4


class Trend(NamedTuple):
    table: Table
    figure: Media


def build_trends(
    scores: Scores, r_squared: Mapping[str, Sequence[Mapping[str, float]]], size: str
) -> dict[str, Trend]:
    """`r_squared` has each method's, by seed. `size` is that of a method whose name gives none."""
    finished = {group: estimate(rates) for group, rates in scores.items() if rates is not None}
    by_count = [
        (f"{group.suite}, by {group.instruction}", label(group.method), str(group.demonstrations), value)
        for group, value in finished.items()
        if "@" not in group.method
    ]
    sizes = {"ec2": size} | {f"ec2@{name}": name for name in SIZES}
    by_size = [
        (
            f"{group.suite}, {group.demonstrations} demonstrations",
            f"By {group.instruction}",
            sizes[group.method],
            value,
        )
        for group, value in finished.items()
        if group.method in sizes
    ]
    by_size += [
        (
            "R², %",
            direction.replace("_", " "),
            sizes[method],
            estimate(np.array([[each[direction] for each in seeds]])),
        )
        for method, seeds in r_squared.items()
        if method in sizes
        for direction in seeds[0]
    ]
    trends = {
        "figure4": _trend("Figure 4: success by demonstrations, %", "Demonstrations", by_count, int),
        "figure5": _trend(
            "Figure 5: success and R² by size, %", "Size", by_size, lambda name: SIZES[name][2]
        ),
    }
    return {name: trend for name, trend in trends.items() if trend}


def _trend(title: str, axis: str, points: Sequence[Point], rank: Any) -> Trend | None:
    places = sorted({place for _, _, place, _ in points}, key=rank)
    if len(places) < 2:
        return None
    points = sorted(points, key=lambda point: places.index(point[2]))
    panels: dict[str, dict[str, list[Point]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for point in points:
        panels[point[0]][point[1]].append(point)
    colours = {line: f"C{index}" for index, line in enumerate(dict.fromkeys(point[1] for point in points))}

    rows = -(-len(panels) // _COLUMNS)
    handles: dict[str, Any] = {}
    figure = Figure(figsize=(10.5, 2.7 * rows + 0.6), layout="constrained")
    for index, (panel, lines) in enumerate(sorted(panels.items()), start=1):
        axes = figure.add_subplot(rows, min(len(panels), _COLUMNS), index, xlabel=axis.lower())
        axes.set_title(panel, fontsize=10)
        for line, own in lines.items():
            means, lows, highs = np.array([point[3] for point in own], float).T
            spots, errors = [places.index(point[2]) for point in own], np.abs([means - lows, highs - means])
            handles[line] = axes.errorbar(spots, means, errors, marker="o", capsize=3, color=colours[line])
        axes.set_xticks(range(len(places)), places)
        # A tight axis would make one episode look like a trend. R² may be negative.
        axes.set_ylim(min(0, axes.get_ylim()[0]), 100)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False)
    listed = sorted(points, key=lambda point: point[:2])
    return Trend(Table(title, ["Panel", "Line", axis, "Value"], listed), figures.png(figure))
