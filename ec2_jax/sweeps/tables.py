"""A sweep's scores as tables: the paper's two, instruction following, and everything with its paired gain."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tabulate

from ec2_jax import mt50
from ec2_jax.config import SIZES
from ec2_jax.sweeps.scores import Estimate, Group, Scores, estimate

Entry = str | Estimate

_UNFINISHED = "unfinished"
_LABELS = {
    "ec2": "EC²",
    "r3m": "R3M-loss",
    "bcz": "BC-Z-loss",
    "no_ec": "EC² (-EC)",
    "no_nl": "EC² (-NL)",
    "caption": "EC² (+Cap, -EC)",
    "lcil": "L-CIL",
    "untrained": "Untrained GPT",
    "backbone": "Backbone alone",
    "proprio": "Proprioception alone",
}
_ABLATIONS = (("text", "ec2"), ("text", "no_ec"), ("video", "ec2"), ("video", "no_nl"), ("video", "caption"))
_FOLLOWING = {
    "": "Told the task",
    "_wrong": "Told another",
    "_crossed": "Told in the other kind",
    "_crossed_wrong": "Told another in the other kind",
}
_KINDS = ("text", "video")


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]

    def as_text(self) -> list[Sequence[str]]:
        return [self.header, *(list(map(str, row)) for row in self.rows)]

    def as_files(self) -> dict[str, str]:
        """By suffix. In the CSV a figure is three numbers."""
        header, *rows = self.as_text()
        layouts = {"md": "github", "tex": "latex_booktabs"}
        texts = {
            suffix: tabulate.tabulate(rows, header, layout, disable_numparse=True) + "\n"
            for suffix, layout in layouts.items()
        }
        widths = [
            3 if any(isinstance(each, Estimate) for each in column) else 1
            for column in zip(*self.rows, strict=True)
        ]
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        ends = ("", ", low", ", high")
        writer.writerow(
            name + end for name, width in zip(header, widths, strict=True) for end in ends[:width]
        )
        for row in self.rows:
            padded = [each if isinstance(each, Estimate) else (each, None, None) for each in row]
            writer.writerow(x for each, width in zip(padded, widths, strict=True) for x in each[:width])
        return {**texts, "csv": buffer.getvalue()}


def label(method: str) -> str:
    name, _, variant = method.partition("@")
    return _LABELS.get(name, name) + (f", {variant}" if variant else "")


def build_tables(scores: Scores, joint: Sequence[str], leader: str) -> dict[str, Table]:
    """Those that have something to show. `joint` are the suites whose tasks share one policy."""
    apart = {group: rates for group, rates in scores.items() if group.suite not in joint}
    together = {group: rates for group, rates in scores.items() if group.suite in joint}
    tables = {
        "table1": _comparison(apart),
        "table2": _ablations(apart),
        "following": _following(
            {group: rates for group, rates in together.items() if group.suite != mt50.NAME}
        ),
        "mt50": _fifty_tasks({group: rates for group, rates in together.items() if group.suite == mt50.NAME}),
        "gains": _gains(scores, leader),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _entry(scores: Scores, group: Group) -> Entry:
    if group not in scores:
        return ""
    return _UNFINISHED if (rates := scores[group]) is None else estimate(rates)


def _methods(scores: Mapping[Group, object]) -> list[str]:
    present = {group.method for group in scores}
    known = [*_LABELS, *(f"ec2@{size}" for size in SIZES)]
    return [*(name for name in known if name in present), *sorted(present.difference(known))]


def _comparison(scores: Scores) -> Table:
    """A user's own methods stand beside the paper's three."""
    methods = [m for m in _methods(scores) if m in ("ec2", "r3m", "bcz") or not (m in _LABELS or "@" in m)]
    keys = dict.fromkeys(group[:3] for group in scores if group.method in methods)
    rows = [[*map(str, key), *(_entry(scores, Group(*key, method)) for method in methods)] for key in keys]
    return Table(
        "Table 1: success, %", ["Suite", "Demonstrations", "Instruction", *map(label, methods)], rows
    )


def _ablations(scores: Scores) -> Table:
    keys = dict.fromkeys(group[:2] for group in scores if group.method != "ec2" and group[2:] in _ABLATIONS)
    rows = [[*map(str, key), *(_entry(scores, Group(*key, *each)) for each in _ABLATIONS)] for key in keys]
    columns = [f"{label(method)}, by {kind}" for kind, method in _ABLATIONS]
    return Table("Table 2: ablations, success %", ["Suite", "Demonstrations", *columns], rows)


def _following(scores: Scores) -> Table:
    rows = [
        [
            *map(str, group[:3]),
            label(group.method),
            *(_entry(scores, group._replace(instruction=group.instruction + end)) for end in _FOLLOWING),
        ]
        for group in _in_order(scores)
    ]
    header = ["Policy", "Demonstrations", "Fitted on", "Method", *_FOLLOWING.values()]
    return Table("Instruction following: episodes that did the scored task, %", header, rows)


def _fifty_tasks(scores: Scores) -> Table:
    def members(tasks: Sequence[str]) -> np.ndarray:
        return np.isin(sorted(mt50.ALL), tasks)

    # Each column's weight for each task.
    tiers = {name: members(tasks) for name, tasks in mt50.TIERS.items()}
    columns = {
        "All tasks": members(mt50.ALL),
        "Mean of the tiers": sum(tier / tier.sum() for tier in tiers.values()),
        **tiers,
        "Development ten": members(mt50.DEVELOPMENT),
        "Held-out ten": members(mt50.HELD_OUT),
    }
    rows: list[list[Entry]] = []
    for group in _in_order(scores):
        rates = scores[group]
        entries: list[Entry] = [
            _UNFINISHED
            if rates is None
            else estimate((rates.T * weights / weights[weights > 0].mean()).T[weights > 0])
            for weights in map(np.asarray, columns.values())
        ]
        rows.append([*map(str, group[1:3]), label(group.method), *entries])
    return Table("MT50: success, %", ["Demonstrations", "Instruction", "Method", *columns], rows)


def _gains(scores: Scores, leader: str) -> Table:
    rows = []
    for group in _in_order(scores):
        own, first = scores[group], scores.get(group._replace(method=leader))
        gain: Entry = "" if group.method == leader or first is None or own is None else estimate(first - own)
        rows.append([*map(str, group[:3]), label(group.method), _entry(scores, group), gain])
    header = [
        "Suite",
        "Demonstrations",
        "Instruction",
        "Method",
        "Success %",
        f"Paired gain of {label(leader)}",
    ]
    return Table("Every method", header, rows)


def _in_order(scores: Scores) -> list[Group]:
    methods = _methods(scores)
    told = [group for group in scores if group.instruction in _KINDS]
    return sorted(told, key=lambda group: (*group[:3], methods.index(group.method)))
