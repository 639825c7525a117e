"""Default policies from ten demonstrations, under each perturbation. Prints docs/results.md's table."""

import dataclasses
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import PERTURBATIONS, DemonstrationConfig, PolicyConfig
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.policy.model import Model
from ec2_jax.policy.streaming import Policy
from ec2_jax.presets import with_preset
from ec2_jax.stages.few_shot import fit_policy
from ec2_jax.storage.cache import keep_compiled_programs

_EPISODES = 10
_CONDITIONS: dict[str, dict[str, Any]] = {
    "none": {},
    **{name: {"perturbation": name} for name in (*PERTURBATIONS, "object+frozen") if name != "frozen"},
    "last of 500 steps": {"rule": "last", "horizon": 500},
}
_KITCHEN_RUNS = [(task, camera, seed) for seed, camera in enumerate(CAMERAS, 1) for task in KITCHEN_TASKS]
_GROUPS = {
    "Kitchen": (PolicyConfig(), _KITCHEN_RUNS, ["none", "object"]),
    "Kitchen, first frame only": (
        with_preset(FewShotConfig(), "first_frame").policy,
        _KITCHEN_RUNS,
        ["none", "object"],
    ),
    "MetaWorld": (
        PolicyConfig(),
        [(task, "left", seed) for seed, task in itertools.product((1, 2, 3), TEST_TASKS)],
        list(_CONDITIONS),
    ),
}


def successes(model: Model, head: PolicyConfig, run: tuple[str, str, int], conditions: list[str]) -> Row:
    task, camera, seed = run
    config = FewShotConfig(seed=seed, tasks=(task,), demonstrations=DemonstrationConfig(camera=camera))
    with tempfile.TemporaryDirectory() as scratch:
        fit, adapting, exported = (Path(scratch, name) for name in ("fit", "adaptation", "policy"))
        policy = Policy(fit_policy(dataclasses.replace(config, policy=head), model, fit, adapting, exported))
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
    for group, (head, runs, conditions) in _GROUPS.items():
        rows = [record.row(f"{group}: {run}", successes, model, head, run, conditions) for run in runs]
        rates = [round(100 * np.mean([row[name] for row in rows])) for name in conditions]
        print_table(["Success %", *conditions], [[group, *rates]])


if __name__ == "__main__":
    main()
