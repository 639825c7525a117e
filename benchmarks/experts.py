"""The Kitchen experts' success and planning time, on starts that their routes were not tuned on."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.envs.kitchen.inverse_kinematics import JOINTS, solve_route
from ec2_jax.envs.kitchen.routes import Waypoint
from ec2_jax.envs.kitchen.tasks import ARM, KITCHEN, TASKS
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin

_HANDLE_BOTTOM = (0.302, -0.128, -0.16)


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


def left_handle_in_reach(episodes: int, seed: int) -> Row:
    """The left door's ceiling: the starts from which, given time, a fingertip can touch its handle."""
    task = dataclasses.replace(TASKS["kitchen-left-door"], route=(Waypoint(30, _HANDLE_BOTTOM),))
    touches = 0
    for index in range(episodes):
        simulation = begin(Setup("kitchen-left-door", "left", 32), Start(Purpose.EVALUATION, seed, index))
        model, data = simulation.model, simulation.data
        for _ in range(4):  # Each search goes on from the last.
            data.qpos[:JOINTS] = solve_route(model, data, task)[-1]
        data.qpos[JOINTS:ARM] = 0  # Open, the fingers would pass on either side.
        simulation.adopt(data.qpos)
        touches += model.body("hingeleftdoor").id in model.geom_bodyid[data.contact.geom]
    return {"successes": touches, "episodes": episodes}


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
    row = record.row(
        f"left handle, seed {options.seed}", left_handle_in_reach, options.episodes, options.seed
    )
    print(f"The left door's handle is within reach from {row['successes']} of {row['episodes']} starts.")


if __name__ == "__main__":
    main()
