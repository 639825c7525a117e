"""Default policies from ten demonstrations, under each perturbation. Prints docs/results.md's table."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import PERTURBATIONS
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.policy.model import Model
from ec2_jax.policy.streaming import Policy
from ec2_jax.stages.few_shot import fit_policy
from ec2_jax.storage.cache import keep_compiled_programs

_EPISODES = 10
_CONDITIONS: dict[str, dict[str, Any]] = {
    "none": {},
    **{name: {"perturbation": name} for name in (*PERTURBATIONS, "object+frozen") if name != "frozen"},
    "last of 500 steps": {"rule": "last", "horizon": 500},
}
_SEEDS = (0, 1, 2)
_SUITES = {
    "MetaWorld": (TEST_TASKS, list(_CONDITIONS)),
    "Kitchen": (KITCHEN_TASKS, ["none", "object", "object+frozen"]),
}


def successes(model: Model, task: str, seed: int, conditions: list[str]) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        fit, adapting, exported = (Path(scratch, name) for name in ("fit", "adaptation", "policy"))
        policy = Policy(fit_policy(FewShotConfig(seed=seed, tasks=(task,)), model, fit, adapting, exported))
    return {
        name: ec2_jax.evaluate(policy, task, _EPISODES, seed, **_CONDITIONS[name]).success_rate
        for name in conditions
    }


def main() -> None:
    parser = arguments("perturbations", __doc__)
    parser.add_argument("model", help="a pre-trained model's folder, such as the demo's")
    options = parser.parse_args()
    keep_compiled_programs()
    record, model = Record(options.output), ec2_jax.load_model(options.model)
    for suite, (tasks, conditions) in _SUITES.items():
        rows = [
            record.row(f"{task}, seed {seed}", successes, model, task, seed, conditions)
            for seed, task in itertools.product(_SEEDS, tasks)
        ]
        rates = [round(100 * np.mean([row[name] for row in rows])) for name in conditions]
        print_table(["Success %", *conditions], [[suite, *rates]])


if __name__ == "__main__":
    main()
