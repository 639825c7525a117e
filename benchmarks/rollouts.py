"""Whole rollouts on each engine: a fitted policy's speed and score, the expert's grasps, and the pictures."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

import ec2_jax
from benchmarks.paired import play
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import EngineName
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin
from ec2_jax.envs.tasks import TEST_TASKS, check_engine
from ec2_jax.envs.world import WorldEngine
from ec2_jax.evaluation.scoring import MismatchWarning

_PICTURES = 8
_STEPS_BETWEEN_PICTURES = 6


def scored(folder: Path, task: str, engine: EngineName, episodes: int, seed: int) -> Row:
    """At two seeds. The first one's time includes compiling, and the second one's does not."""
    policy, seconds, rollouts = ec2_jax.load_policy(folder), [], []
    for each in (seed, seed + 1):
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=MismatchWarning):
            result = ec2_jax.evaluate(policy, task, episodes, each, engine, batch_size=episodes)
        seconds.append(round(time.perf_counter() - began, 2))
        rollouts += result.episodes
    return {
        "device": jax.local_devices()[0].device_kind,
        "renderer": result.renderer,
        "seconds": seconds,
        "success": [int(bool(each.success)) for each in rollouts],
    }


def pictures(setup: Setup, seed: int) -> Row:
    """Mean errors against the rasteriser, of 255, at states ever further along the expert's episodes."""
    slots = np.arange(_PICTURES)
    starts = [Start(Purpose.EVALUATION, seed, index) for index in range(_PICTURES)]
    with open_engine("mujoco", 0, _PICTURES) as engine:
        engine.reset(setup, starts)
        for slot, start in enumerate(starts):
            mirror = begin(setup, start)
            expert = mirror.expert()
            for step in range(slot * _STEPS_BETWEEN_PICTURES):
                mirror.step(action := expert(step))
                engine.step(slots[slot, None], action[None, None])
        references, qpos = engine.observe(slots)[0], engine.positions(slots)
    with open_engine("warp", 0, _PICTURES) as engine:
        assert isinstance(engine, WorldEngine)
        engine.reset(setup, starts)
        engine.state.physics.qpos[:] = qpos
        images, backdrops = engine.observe(slots)[0], engine.scenery.pixels
    errors = np.abs(images.astype(int) - references)
    moving = ((images != backdrops) | (backdrops != references)).any(-1)
    return {"whole": round(errors.mean(), 2), "moving": round(errors[moving].mean(), 2)}


def _compared(rows: list[Row]) -> list[str]:
    """Episodes solved on each engine, and how many end on the last engine as on the first."""
    outcomes = np.array([row["success"] for row in rows])
    same = (outcomes[0] == outcomes[-1]).sum()
    return [" / ".join(map(str, outcomes.sum(1))), f"{same} of {outcomes.shape[1]}"]


def main() -> None:
    parser = arguments("rollouts", __doc__)
    parser.add_argument("policies", type=Path, help="a folder that holds TASK/text, as demo's does")
    parser.add_argument("--tasks", nargs="+", default=TEST_TASKS, help="those without a policy skip its part")
    parser.add_argument("--engines", nargs="+", choices=get_args(EngineName), default=get_args(EngineName))
    parser.add_argument("--episodes", type=int, default=256, help="of the policy, at each of two seeds")
    parser.add_argument("--expert-episodes", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.policies.is_dir():
        parser.error(f"{options.policies} is no folder. Run `ec2-jax demo`, and give its `policies`.")
    record, engines, seed = Record(options.output), options.engines, options.seed
    for task in options.tasks:
        check_engine(task, "warp")

    def on_each(name: str, measure: Any, *inputs: Any, episodes: int) -> list[Row]:
        names = [f"{name}, {engine}, {episodes} episodes, seed {seed}" for engine in engines]
        return [
            record.row(each, measure, *inputs, engine, episodes, seed)
            for each, engine in zip(names, engines, strict=True)
        ]

    def policy_rows() -> Iterator[list[Any]]:
        for task in options.tasks:
            if (folder := options.policies / task / "text").is_dir():
                rows = on_each(f"{task}, policy", scored, folder, task, episodes=options.episodes)
                firsts = " / ".join(f"{row['seconds'][0]:.0f}" for row in rows)
                rates = " / ".join(f"{options.episodes / row['seconds'][1]:.2f}" for row in rows)
                yield [f"`{task}`", *_compared(rows), firsts, rates]

    def expert_rows() -> Iterator[list[Any]]:
        for task in options.tasks:
            setup = Setup(task, "left", 128)
            rows = on_each(f"{task}, expert", play, "expert", setup, episodes=options.expert_episodes)
            steps = zip(rows[0]["first_success"], rows[-1]["first_success"], strict=True)
            gaps = [abs(one - other) for one, other in steps if one and other]
            errors = record.row(f"{task}, pictures, seed {seed}", pictures, setup, seed)
            apart = f"{np.median(gaps):g}, {max(gaps)}" if gaps else ""
            yield [f"`{task}`", *_compared(rows), apart, *errors.values()]

    print(f"{' / '.join(engines)}, on {jax.local_devices()[0].device_kind}\n")
    print_table(["Task", "Policy", "Same outcome", "First call, s", "Episodes/s"], policy_rows())
    header = ["Task", "Expert", "Same outcome", "Steps apart: median, most", "Pixel error", "On moving parts"]
    print_table(header, expert_rows())


if __name__ == "__main__":
    main()
