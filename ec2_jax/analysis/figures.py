"""Plots for the report."""

import io
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ec2_jax.analysis.report import Media
from ec2_jax.analysis.statistics import wilson_interval

_COLUMNS = 3


def curves(rows: Sequence[Mapping[str, float]]) -> Media:
    """One panel per metric, against the step."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "step"]
    lines = -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(10.5, 2.4 * lines), layout="constrained")
    for index, name in enumerate(names, start=1):
        steps, values = zip(*((row["step"], row[name]) for row in rows if name in row), strict=True)
        axes = figure.add_subplot(lines, _COLUMNS, index, title=name.replace("_", " "), xlabel="step")
        axes.plot(steps, values, marker="." if len(steps) < 30 else "")
        axes.spines[["top", "right"]].set_visible(False)
    return png(figure)


def success_bars(counts: Mapping[str, Mapping[str, tuple[int, int]]]) -> Media:
    """Successes out of episodes, by series and then by task, with 95% intervals."""
    figure = Figure(figsize=(10.5, 3), layout="constrained")
    axes = figure.add_subplot(ylabel="success, %", ylim=(0, 105))
    width = 0.8 / len(counts)
    for index, (series, tasks) in enumerate(counts.items()):
        rates = np.array([100 * successes / episodes for successes, episodes in tasks.values()])
        bounds = 100 * np.array([wilson_interval(*count) for count in tasks.values()]).T
        places = np.arange(len(tasks))
        shift = width * (index - (len(counts) - 1) / 2)
        axes.bar(places + shift, rates, width, yerr=np.abs(bounds - rates), capsize=3, label=series)
        upright = len(tasks) > 6
        names = [task if upright else textwrap.fill(task, 16) for task in tasks]
        axes.set_xticks(places, names, rotation=90 * upright)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return png(figure)


def png(figure: Figure) -> Media:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return Media("image/png", buffer.getvalue())
