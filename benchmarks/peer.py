"""Score against training time on PushT, and one inference: ours beside LeRobot's ACT and Diffusion Policy."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.analysis.statistics import stratified_interval
from ec2_jax.data.lerobot_export import write_lerobot
from ec2_jax.data.rlds import Dataset
from ec2_jax.runtime.parallel import cores
from ec2_jax.storage import files

TARGET = 0.6
_OURS, _DIFFUSION = "ec2_jax", "Diffusion Policy"
_LEROBOT = {"ACT": "act", _DIFFUSION: "diffusion"}


class Point(NamedTuple):
    seconds: float
    step: int
    best_rewards: list[float]

    @property
    def score(self) -> float:
        return float(np.mean(self.best_rewards))

    @property
    def interval(self) -> tuple[float, float]:
        return stratified_interval(np.array([self.best_rewards]))


class _Contender:
    """Each method measures one row."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self._name, self._options = name, options
        self._folder = options.output.absolute().with_suffix("") / _LEROBOT.get(name, name)

    def train(self) -> Row:
        options, dataset = self._options, self._options.data.absolute()
        shutil.rmtree(self._folder, ignore_errors=True)  # A resumed run's clock would be wrong.
        own = {"model": options.model.absolute()}
        if self._name in _LEROBOT:
            own = {"policy": _LEROBOT[self._name], "seconds": 60 * options.minutes}
            source, dataset = dataset, self._folder.with_name("lerobot")
            if not dataset.exists():
                with files.atomically(dataset) as partial:
                    write_lerobot(partial, Dataset(source))
        return self._job("train", folder=self._folder, dataset=dataset, launched=time.time(), **own)

    def infer(self, checkpoint: str) -> Row:
        return self._job("infer", checkpoint=self._folder / checkpoint)

    def score(self, checkpoint: str) -> Row:
        own = {"denoising_steps": self._options.denoising_steps} if self._name == _DIFFUSION else {}
        return own | self._job(
            "score", checkpoint=self._folder / checkpoint, episodes=self._options.episodes, **own
        )

    def _job(self, job: str, **inputs: Any) -> Row:
        python, side, variables = sys.executable, "ours", os.environ | {"OMP_NUM_THREADS": str(cores())}
        if self._name in _LEROBOT:
            python, side = self._options.python, "theirs"
            variables["PYTHONPATH"] = str(Path(__file__).parents[1])
        with tempfile.TemporaryDirectory() as scratch:
            result = Path(scratch, "result.json")
            given = json.dumps(inputs, default=str)
            command = [python, "-m", f"benchmarks.pusht.{side}", job, given, str(result)]
            subprocess.run(command, env=variables | {"EC2_JAX_CACHE": scratch}, check=True)
            return json.loads(result.read_text())


def main() -> None:
    parser = arguments("peer", __doc__)
    parser.add_argument("--python", required=True, help="of an environment that has LeRobot and gym-pusht")
    parser.add_argument("--data", type=Path, default="runs/pusht-data/dataset", help="from `prepare`")
    parser.add_argument("--model", type=Path, default="runs/demo/model")
    parser.add_argument("--minutes", type=float, default=60, help="of training, for each of LeRobot's")
    parser.add_argument("--episodes", type=int, default=50, help="for each checkpoint")
    parser.add_argument("--denoising-steps", type=int, default=100, help="in scoring Diffusion Policy")
    parser.add_argument("--only", default="", help="a regular expression for the rows to measure")
    options = parser.parse_args()
    record = Record(options.output)

    def row(name: str, *measurement: Any) -> Row | None:
        return record.row(name, *measurement) if re.search(options.only, name) else record.rows.get(name)

    curves: dict[str, list[Point]] = {}
    inferences: dict[str, Row] = {}
    for name in (_OURS, *_LEROBOT):
        contender = _Contender(name, options)
        if not (trained := row(f"{name}: training", contender.train)):
            continue
        if timed := row(f"{name}: inference", contender.infer, trained["checkpoints"][-1]["name"]):
            inferences[name] = timed
        for each in trained["checkpoints"]:
            if scored := row(f"{name}: score at step {each['step']}", contender.score, each["name"]):
                curves.setdefault(name, []).append(
                    Point(each["seconds"], each["step"], scored["best_rewards"])
                )
    _report(curves, inferences)
    if curves:
        _plot(curves).savefig(options.output.with_suffix(".png"), dpi=100)


def time_ratio(ours: list[Point], theirs: list[Point]) -> str:
    """Their time to the target over ours. A side that never reaches it makes this a bound."""
    own, other = (next((each for each in side if each.score >= TARGET), None) for side in (ours, theirs))
    ratio = (other or theirs[-1]).seconds / (own or ours[-1]).seconds
    if own and other:
        return f"{ratio:.2f}"
    return f"{'more' if own else 'less'} than {ratio:.2f}" if own or other else "unknown"


def _report(curves: dict[str, list[Point]], inferences: dict[str, Row]) -> None:
    print_table(
        ["Policy", "Seconds", "Steps", "Score", "95% interval", "Episodes"],
        (
            [
                name,
                f"{each.seconds:,.0f}",
                f"{each.step:,}",
                f"{each.score:.2f}",
                "{:.2f} to {:.2f}".format(*each.interval),
                len(each.best_rewards),
            ]
            for name, curve in curves.items()
            for each in curve
        ),
    )
    print_table(
        ["Policy", "One inference, ms", "Actions from it"],
        ([name, f"{each['ms']:,.1f}", each["actions"]] for name, each in inferences.items()),
    )
    for name in _LEROBOT:
        if {_OURS, name} <= curves.keys():
            print(
                f"{name}'s time to a score of {TARGET}, over ours: {time_ratio(curves[_OURS], curves[name])}"
            )
        if {_OURS, name} <= inferences.keys():
            print(f"{name}'s inference, over ours: {inferences[name]['ms'] / inferences[_OURS]['ms']:,.1f}")


def _plot(curves: dict[str, list[Point]]) -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes since launch", ylabel="mean best reward", ylim=(0, 1))
    axes.axhline(TARGET, color="grey", linestyle=":")
    for name, curve in curves.items():
        scores = np.array([each.score for each in curve])
        errors = np.abs(np.array([each.interval for each in curve]).T - scores)
        label = f"LeRobot's {name}" if name in _LEROBOT else name
        axes.errorbar([each.seconds / 60 for each in curve], scores, errors, fmt="o-", capsize=3, label=label)
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(curves), frameon=False)
    return figure


if __name__ == "__main__":
    main()
