"""The tables and figures of a sweep's work directory, from all the cells that it holds."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.commands import JOINT_TASKS, SweepConfig
from ec2_jax.envs.tasks import TASKS, is_gymnasium
from ec2_jax.errors import UserError
from ec2_jax.storage import files
from ec2_jax.sweeps.cells import Contents
from ec2_jax.sweeps.scores import Cell, Group, Scores, group_scores
from ec2_jax.sweeps.tables import Table, build_tables
from ec2_jax.sweeps.trends import build_trends

_BY_REWARD = ", best reward times 100"
_NOTES = {
    "gains": "A paired gain is one method's success minus this row's, on the same episodes, in points.",
    "following": "One policy has all the tasks, and is scored on instructions that it was not trained on. "
    "“Told another” is a control, with a quarter of the episodes: the policy gets another task's "
    "instruction, and should score near 0. “The other kind” is a video for a policy that was trained on "
    "sentences, and the reverse. Unless a method is frozen or untrained, its pre-training continued on the "
    "demonstrations' videos and sentences.",
}


def sweep_outcome(
    config: SweepConfig, folder: Path, cells: Sequence[Cell], finished: Contents, failures: Mapping[str, str]
) -> Outcome:
    scores = _scores(config, cells, finished)
    summary: dict[str, float] = {
        "cells": len(cells),
        "finished": len(finished.keys() & cells),
        "failed": len(failures),
    }
    summary |= {
        _summary_name(group): float(rates.mean())
        for group, rates in scores.items()
        if rates is not None and group.method in config.methods
    }
    rules = _rules(finished)
    unjudged = [
        each["record"] for each in finished.values() if each.get("record", {}).get("success_rate", 0) is None
    ]
    if unjudged and config.score == "success":
        raise UserError(
            f"{unjudged[0]['task']} reports no success. Run again with score=best_reward: the cells are kept."
        )
    protocol = (
        f"Seeds {', '.join(map(str, config.seeds))}; cameras {', '.join(config.cameras)}. Intervals are 95%, "
        "from a bootstrap over each task's runs. A run is one seed and camera."
    )
    shown = [Section("Protocol", " ".join([*rules, protocol]))]

    leader = "ec2" if any(group.method == "ec2" for group in scores) else config.methods[0]
    for name, table in build_tables(scores, list(JOINT_TASKS), leader).items():
        _write(folder, name, table)
        shown.append(Section(table.title, _NOTES.get(name, ""), table=table.as_text()))
    apart = {group: rates for group, rates in scores.items() if group.suite not in JOINT_TASKS}
    for name, (table, figure) in build_trends(apart, _r_squared(config, folder), config.model.size).items():
        _write(folder, name, table)
        with files.atomically(folder / "tables" / f"{name}.png") as partial:
            partial.write_bytes(figure.content)
        shown.append(Section(table.title, figure=figure))
    shown += [Section("Failed cells", table=[("Cell", "Error"), *failures.items()])] * bool(failures)
    return Outcome(summary, {"protocols": rules, "failures": failures}, shown)


def _summary_name(group: Group) -> str:
    measure = "best_reward" if group.suite.endswith(_BY_REWARD) else "success"
    return "_".join(map(str, [measure, group.suite.removesuffix(_BY_REWARD), *group[1:]]))


def _rules(finished: Mapping[Cell, Mapping[str, Any]]) -> list[str]:
    """Each suite's. One that only some variants have names them."""
    methods = collections.defaultdict(set)
    for cell, content in finished.items():
        for each in content.get("trials") or [content["record"]]:
            protocol = each["horizon"], each["rule"], each.get("perturbation", "")
            if task := TASKS.get(each["task"]):  # A task that a user added may be gone.
                methods[task.suite.name, protocol].add(cell.method)
            elif is_gymnasium(each["task"]):
                methods[each["task"], protocol].add(cell.method)
    return [
        ", ".join([suite, *sorted(users)] if all("@" in each for each in users) else [suite])
        + f": {sections.rule_in_words(*protocol)}"
        for (suite, protocol), users in sorted(methods.items())
    ]


def _scores(config: SweepConfig, cells: Sequence[Cell], finished: Mapping[Cell, Mapping[str, Any]]) -> Scores:
    """Over the config's seeds and cameras, and in each of its suites over its tasks."""

    def suites_of(some: Sequence[Cell]) -> dict[str, str]:
        tasks = dict.fromkeys(cell.task for cell in some)
        joint = {f"{name} {task}": name for name in tasks for task in JOINT_TASKS.get(name, ())}
        measure = _BY_REWARD * (config.score == "best_reward")
        own = {task: task + measure for task in tasks if is_gymnasium(task)}
        return joint | own | {task: TASKS[task].suite.key for task in tasks if task in TASKS}

    rates: dict[Cell, float | None] = {}
    for cell in cells:
        rates |= dict.fromkeys(cell._replace(task=task) for task in suites_of([cell]))
    for cell, content in finished.items():
        if "record" in content:
            by_reward = config.score == "best_reward" and is_gymnasium(cell.task)
            rates[cell] = content["record"]["best_reward" if by_reward else "success_rate"]
        for record in content.get("trials", ()):
            task = f"{cell.task} {record['task']}"
            rates[cell._replace(task=task, instruction=record["trial"])] = record["success_rate"]
    if "video" in config.instructions:
        deaf = {cell.method for cell, content in finished.items() if not content.get("listens", True)}
        twins = [cell for cell in rates if cell.method in deaf and cell.instruction == "text"]
        rates |= {cell._replace(instruction="video"): rates[cell] for cell in twins}
    suites = suites_of(cells)
    suites |= {
        task: suite for task, suite in suites_of(list(finished)).items() if suite not in suites.values()
    }
    return group_scores(
        rates, dict(sorted(suites.items())), list(itertools.product(config.seeds, config.cameras))
    )


def _r_squared(config: SweepConfig, folder: Path) -> dict[str, list[dict[str, float]]]:
    by_method = collections.defaultdict(list)
    for path in sorted(folder.glob("languages/[!.]*.json")):
        content = files.read_json(path, "results")
        if content["seed"] in config.seeds and content["r_squared"]:
            by_method[content["method"]].append(content["r_squared"])
    return by_method


def _write(folder: Path, name: str, table: Table) -> None:
    for suffix, text in table.as_files().items():
        files.write_text(folder / "tables" / f"{name}.{suffix}", text)
