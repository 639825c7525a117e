"""The two engines on the same episodes: experts, fitted policies, doing nothing and acting at random."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.paired import play
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import EngineName
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.setup import Setup
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.policy.export import import_policy

_ENGINES: tuple[EngineName, ...] = ("mujoco", "mjx")  # `benchmarks.rollouts` has warp.
_HEADER = (
    *("Task", "Expert", "Same outcome", "Policy", "Same outcome", "Nothing", "Random"),
    *("Deepest overlap, mm", "Where outcomes differ"),
)


def main() -> None:
    parser = arguments("parity", __doc__)
    parser.add_argument("policies", type=Path, nargs="+", help="folders that hold TASK/text, as demo's does")
    parser.add_argument("--tasks", nargs="+", default=[*TEST_TASKS, *KITCHEN_TASKS])
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--policy-episodes", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    record = Record(options.output)

    def paired(task: str, actor: str, engine: EngineName) -> Row:
        if actor != "policy":
            return play(actor, Setup(task, "left", 32), engine, options.episodes, options.seed)
        (folder,) = [each / task / "text" for each in options.policies if (each / task).is_dir()]
        policy = import_policy(folder)
        return play(policy, own_setup(policy, task), engine, options.policy_episodes, options.seed)

    def rows() -> Iterator[list[Any]]:
        for task in options.tasks:
            cells, overlaps, disputed = [f"`{task}`"], [], []
            for actor in ("expert", "policy", "idle", "random"):
                pair = [
                    record.row(f"{task}, {actor}, {engine}, seed {options.seed}", paired, task, actor, engine)
                    for engine in _ENGINES
                ]
                outcomes = np.array([row["success"] for row in pair])
                cells.append("{} / {}".format(*outcomes.sum(1)))
                if actor in ("expert", "policy"):
                    cells.append(str((outcomes[0] == outcomes[1]).sum()))
                overlaps.append(np.array([row["overlap_mm"] for row in pair]))
                disputed.append(outcomes[0] != outcomes[1])
            depths = np.hstack(overlaps)
            chosen = depths, depths[:, np.hstack(disputed)]
            yield [*cells, *("{} / {}".format(*each.max(1)) if each.size else "" for each in chosen)]

    print(f"mujoco / mjx. Policies play {options.policy_episodes} episodes, the rest {options.episodes}.\n")
    print_table(_HEADER, rows())


if __name__ == "__main__":
    main()
