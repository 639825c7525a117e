"""Does `few_shot`'s held-out check track success in simulation? Prints docs/checking.md's tables.

The check was designed on box-close, coffee-pull, door-open and peg-insert-side, with seed 100.
"""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import DemonstrationConfig, ImitationConfig, PolicyConfig
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.imitation.fitting import fit_head
from ec2_jax.imitation.held_out import held_out_errors
from ec2_jax.methods.controls import ProprioAlone
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.model import Model
from ec2_jax.policy.streaming import Policy
from ec2_jax.stages.few_shot import gather
from ec2_jax.storage.cache import keep_compiled_programs

_EPISODES, _RECORDED = 10, 10
_EARNED = 3  # Successes that another episode's frames must cost, for the camera to count as used.
_RECIPES: dict[str, dict[str, Any]] = {
    **{f"{n} demonstrations": {"demonstrations": DemonstrationConfig(count=n)} for n in (10, 5, 3, 2)},
    "undertrained": {"fitting": dataclasses.replace(ImitationConfig().fitting, steps=250)},
    "blind": {"policy": dataclasses.replace(PolicyConfig(), **ProprioAlone.head)},
}
_MEASURES = {"Path error": "held_out_path_error_policy", "Action error": "held_out_error_policy"}


def successes(policy: Any, task: str, seed: int) -> int:
    return sum(bool(each.success) for each in ec2_jax.evaluate(policy, task, _EPISODES, seed).episodes)


def misled_successes(policy: BatchedPolicy, task: str, seed: int) -> int:
    """Each episode is shown the live frames of the one beside it."""
    state = policy.init(policy.instructions[task][:1] * _EPISODES)

    def look(images: np.ndarray, proprio: np.ndarray) -> np.ndarray:
        nonlocal state
        state, actions = policy.look(state, np.roll(images, 1, axis=0), proprio)
        return actions

    return successes(look, task, seed)


def measure(model: Model, config: FewShotConfig) -> Row:
    (task,), lessons = config.tasks, gather(config, model, _RECORDED)
    with tempfile.TemporaryDirectory() as scratch:
        policy = fit_head(config.imitation, model, Path(scratch, "fit"), lessons)
        summary = held_out_errors(config.imitation, model, lessons, Path(scratch)).summary
    own = successes(Policy(policy), task, config.seed)
    misled = misled_successes(policy, task, config.seed) if own >= _EARNED else None
    return {"successes": own, "misled_successes": misled, **{key: round(x, 4) for key, x in summary.items()}}


def correlation(rows: Sequence[Row], key: str) -> float:
    """Spearman's, of success with a low error."""
    return -spearmanr([row["successes"] for row in rows], [row[key] for row in rows]).statistic


def print_tables(by_task: dict[str, list[Row]]) -> None:
    rows = [row for each in by_task.values() for row in each]
    tens = [
        row
        for each in by_task.values()
        for row, recipe in zip(each, _RECIPES.values(), strict=True)
        if recipe.get("demonstrations", DemonstrationConfig()).count == _RECORDED
    ]
    groups = {f"All {len(rows)}": rows, f"The {len(tens)} with ten demonstrations": tens, **by_task}
    print_table(
        ["Rank correlation with success", *groups],
        (
            [name, *(f"{correlation(group, key):.2f}" for group in groups.values())]
            for name, key in _MEASURES.items()
        ),
    )
    means = []
    for name, same in zip(_RECIPES, zip(*by_task.values(), strict=True), strict=True):
        errors = (f"{np.mean([row[key] for row in same]):.2f}" for key in _MEASURES.values())
        means.append([name, round(100 * np.mean([row["successes"] for row in same]) / _EPISODES), *errors])
    print_table(["Policy", "Success %", *_MEASURES], means)

    lost = [
        row["successes"] - row["misled_successes"] if row["misled_successes"] is not None else 0
        for row in rows
    ]
    earned, said = (
        np.greater_equal(lost, _EARNED),
        np.array([row["held_out_uses_camera"] for row in rows], bool),
    )
    print_table(
        ["Verdict", "The camera earns successes", "It does not"],
        (
            [name, (given & earned).sum(), (given & ~earned).sum()]
            for name, given in (("Uses the camera", said), ("No gain found", ~said))
        ),
    )


def main() -> None:
    parser = arguments("held_out", __doc__)
    parser.add_argument("model", help="a pre-trained model's folder, such as the demo's")
    parser.add_argument("--tasks", nargs="+", default=TEST_TASKS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    keep_compiled_programs()
    record, model, seed = Record(options.output), ec2_jax.load_model(options.model), options.seed

    def row(task: str, name: str) -> Row:
        config = FewShotConfig(seed=seed, tasks=(task,), **_RECIPES[name])
        return record.row(f"{task}, seed {seed}, {name}", measure, model, config)

    print_tables({task: [row(task, name) for name in _RECIPES] for task in options.tasks})


if __name__ == "__main__":
    main()
