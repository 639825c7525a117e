"""The demo's policies by sentence, under each perturbation. Prints the table of docs/simulation.md."""

from pathlib import Path

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import PERTURBATIONS
from ec2_jax.envs.tasks import TEST_TASKS

_CONDITIONS = ("", *PERTURBATIONS, "object+frozen")
_EPISODES, _SEED = 20, 1


def successes(demo: Path, task: str) -> Row:
    policy = ec2_jax.load_policy(demo / "policies" / task / "text")
    return {
        name: ec2_jax.evaluate(policy, task, _EPISODES, _SEED, perturbation=name).success_rate
        for name in _CONDITIONS
    }


def main() -> None:
    parser = arguments("perturbations", __doc__)
    parser.add_argument("demo", type=Path, help="the demo's work directory")
    options = parser.parse_args()
    record = Record(options.output)
    rows = [record.row(task, successes, options.demo, task) for task in TEST_TASKS]
    rates = {name: [100 * row[name] for row in rows] for name in _CONDITIONS}
    print_table(
        ["Success %", "Mean", *TEST_TASKS],
        ([name or "none", round(sum(each) / len(each)), *map(round, each)] for name, each in rates.items()),
    )


if __name__ == "__main__":
    main()
