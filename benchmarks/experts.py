"""The Kitchen experts' success and planning time, on starts that their routes were not tuned on."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.envs.kitchen.tasks import KITCHEN, TASKS
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin


def measure(task: str, episodes: int, seed: int) -> Row:
    horizon, rule = KITCHEN.protocols["own"]
    successes, seconds = 0, []
    for index in range(episodes):
        simulation = begin(Setup(task, "left", 32), Start(Purpose.EVALUATION, seed, index))
        began = time.process_time()
        expert = simulation.expert()
        seconds.append(time.process_time() - began)
        successes += bool(succeeded(np.array([simulation.step(expert(t)) for t in range(horizon)]), rule))
    return {"successes": successes, "episodes": episodes, "mean_s": np.mean(seconds), "most_s": max(seconds)}


def main() -> None:
    parser = arguments("experts", __doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    record = Record(options.output)

    def rows() -> Iterator[list[Any]]:
        for task in TASKS:
            row = record.row(f"{task}, seed {options.seed}", measure, task, options.episodes, options.seed)
            times = (f"{row[name]:.2f}" for name in ("mean_s", "most_s"))
            yield [f"`{task}`", f"{row['successes']} of {row['episodes']}", *times]

    print_table(["Task", "Solved", "Planning, mean CPU s", "Longest"], rows())


if __name__ == "__main__":
    main()
