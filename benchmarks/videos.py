"""The same head with and without videos, in the Kitchen and on PushT, for docs/learning-from-videos.md."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import DemonstrationConfig, VideoConfig
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.policy.model import Model
from ec2_jax.policy.streaming import Policy
from ec2_jax.stages.few_shot import fit_policy, gather
from ec2_jax.storage.cache import keep_compiled_programs

_EPISODES = 50
_KEEP_ACTIONS = 20
_SIDES = {"with videos": True, "without videos": False}

Score = Callable[[Policy], float]


def compared(config: FewShotConfig, model: Model, score: Score, videos: bool) -> Row:
    """The videos choose the head and its steps for both sides."""
    lessons = gather(config, model)
    with tempfile.TemporaryDirectory() as scratch:
        fit, adapting, exported = (Path(scratch, name) for name in ("fit", "adaptation", "policy"))
        taught = lessons if videos else lessons._replace(videos=[])
        policy = Policy(fit_policy(config, model, fit, adapting, exported, taught))
    return {"score": round(score(policy), 3), "videos": len(taught.videos)}


def kitchen_success(policy: Policy) -> float:
    episodes = _EPISODES // len(KITCHEN_TASKS)
    return float(np.mean([ec2_jax.evaluate(policy, task, episodes).success_rate for task in KITCHEN_TASKS]))


def pusht_reward(policy: Policy) -> float:
    make = functools.partial(gymnasium.make, "gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")
    return ec2_jax.evaluate(policy, make, _EPISODES).record()["best_reward"]


def mostly_videos(source: Path, destination: Path) -> str:
    episodes = (
        each if number < _KEEP_ACTIONS else dataclasses.replace(each, actions=None, proprio=None)
        for number, each in enumerate(Dataset(source))
    )
    write_dataset(destination, episodes)
    return str(destination)


def main() -> None:
    parser = arguments("videos", __doc__)
    parser.add_argument("model", help="a pre-trained model's folder, such as the demo's")
    parser.add_argument("--pusht", type=Path, help="the dataset that docs/pusht.md prepares")
    options = parser.parse_args()
    keep_compiled_programs()
    record, model = Record(options.output), ec2_jax.load_model(options.model)
    kitchen = FewShotConfig(
        tasks=tuple(KITCHEN_TASKS), demonstrations=DemonstrationConfig(count=1), videos=VideoConfig(count=49)
    )
    cases: dict[str, tuple[FewShotConfig, Score]] = {"Kitchen": (kitchen, kitchen_success)}
    with tempfile.TemporaryDirectory() as scratch:
        if options.pusht:
            data = mostly_videos(options.pusht, Path(scratch, "pusht"))
            pusht = FewShotConfig(data=(data,), demonstrations=DemonstrationConfig(count=_KEEP_ACTIONS))
            cases["PushT"] = pusht, pusht_reward
        rows = [
            [name]
            + [
                record.row(f"{name} {side}", compared, config, model, score, videos)["score"]
                for side, videos in _SIDES.items()
            ]
            for name, (config, score) in cases.items()
        ]
    print_table(["Benchmark", *_SIDES], rows)


if __name__ == "__main__":
    main()
