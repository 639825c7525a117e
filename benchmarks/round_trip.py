"""Demonstrations written for LeRobot and read back as a user's data, against the same ones used directly."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.cli import load_config
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.stages import few_shot, prepare
from ec2_jax.stages.scoring import MismatchWarning

_EPISODES = 20


def measure(task: str, model: str) -> Row:
    warnings.simplefilter("ignore", MismatchWarning)  # A user's data does not name its simulator.
    row = {}
    with tempfile.TemporaryDirectory() as scratch:
        out, back = Path(scratch, "out"), Path(scratch, "back")
        recording = {"record": "demonstrations", "tasks": task, "lerobot": True}
        prepare.run(load_config("prepare", "prepare", recording), out)
        prepare.run(load_config("prepare", "prepare", {"source": str(out / "lerobot")}), back)
        for route, folder in (("direct", out), ("through_lerobot", back)):
            settings = {"model_path": model, "data": str(folder / "dataset")}
            few_shot.run(load_config("few_shot", "few_shot", settings), folder / "fit")
            policy = ec2_jax.load_policy(folder / "fit/policy")
            row[route] = ec2_jax.evaluate(policy, task, _EPISODES, text=all_sentences(task)[0]).success_rate
    return row


def main() -> None:
    parser = arguments("round_trip", __doc__)
    parser.add_argument("model", help="such as runs/demo/model")
    options = parser.parse_args()
    record = Record(options.output)

    def rows() -> Iterator[list[Any]]:
        for task in TEST_TASKS:
            yield [
                f"`{task}`",
                *(f"{100 * rate:.0f}" for rate in record.row(task, measure, task, options.model).values()),
            ]

    print_table(["Success %", "Direct", "Through LeRobot"], rows())


if __name__ == "__main__":
    main()
