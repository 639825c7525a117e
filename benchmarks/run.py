"""Each stage beside its baseline, in turns on the same cores. Prints the tables of docs/performance.md."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.contest import contest
from benchmarks.record import Record, Row, arguments, print_table

TOLERANCE = 5e-3
_ROUND = {"micro": 1600, "mini": 512, "base": 128}  # Clips in one timed round: a few seconds.
# Our fewest steps in one. A dispatch maps its scratch memory afresh, and training spreads that over 25.
_DISPATCH = 6


class Stage(NamedTuple):
    contenders: dict[str, str]
    settings: dict[str, Any]
    targets: dict[str, float]  # By baseline.
    rounds: int = 5


def _pair(function: str, module: str, target: float, rounds: int = 5, **settings: Any) -> Stage:
    paths = {"ours": f"benchmarks.ours:{function}", "PyTorch": f"benchmarks.pytorch.{module}:{function}"}
    return Stage(paths, settings, {"PyTorch": target}, rounds)


_PEAK, _EVALUATION = "Matmul peak, a GFLOP", "Evaluation, a step"
STAGES = {
    _PEAK: Stage({"ours": "benchmarks.ours:matmul_peak"}, {}, {}),
    **{
        f"{step} step, {size}, batch {batch}": _pair(
            "training_step",
            "ec2",
            1.3 if size == "base" else 2,
            rounds=3 if _ROUND[size] // batch >= _DISPATCH else 2,
            method=method,
            size=size,
            batch=batch,
            steps=max(_DISPATCH, _ROUND[size] // batch),
            their_steps=max(1, _ROUND[size] // batch),
        )
        for size, batch, (step, method) in itertools.product(
            _ROUND, (64, 256), (("Game", "game"), ("Joint", "ec2"))
        )
    },
    "L-CIL step": _pair("driver_step", "lcil", 2),
    "Policy fit of 20,000 steps, a step": _pair("policy_fit", "head", 5, rounds=1),
    "Frames to features, a frame": _pair("features", "resnet", 1),
    _EVALUATION: Stage(
        {
            "ours": "benchmarks.ours:evaluation",
            "upstream": "benchmarks.pytorch.evaluation:upstream",
            "upstream without effects": "benchmarks.pytorch.evaluation:plain",
            "chunked": "benchmarks.ours:chunked_evaluation",
        },
        {"episodes": 16, "horizon": 40},
        {"upstream": 15, "upstream without effects": 2},
        rounds=3,
    ),
    "`policy.act`, a look": Stage({"ours": "benchmarks.ours:act"}, {}, {}),
}
_HEADER = (
    "Stage",
    "Against",
    "Ours, ms",
    "Theirs, ms",
    "Ratio",
    "Target",
    "Share of peak",
    "Compile, s",
    "Peak MiB",
)


def main() -> None:
    parser = arguments("run", __doc__)
    parser.add_argument("--only", default="", help="a regular expression for the stages' names")
    options = parser.parse_args()
    record = Record(options.output)
    rows = {
        name: record.row(name, contest, stage.contenders, stage.settings, stage.rounds, TOLERANCE)
        for name, stage in STAGES.items()
        if name == _PEAK or re.search(options.only, name)
    }
    gigaflops = 1e3 / rows.pop(_PEAK)["ours"]["ms"]
    print(f"Matmul peak: {gigaflops:.0f} GFLOP/s. Where a cell has two figures, ours is first.\n")
    print_table(_HEADER, (line for name, row in rows.items() for line in _lines(name, row, gigaflops)))
    if evaluation := rows.get(_EVALUATION):
        each_step, chunked = evaluation["ours"]["ms"], evaluation["chunked"]["ms"]
        print(f"With 8 actions a look: {chunked:.2f} ms a step, a further {each_step / chunked:.1f} times.")


def _lines(name: str, row: Row, gigaflops: float) -> Iterator[list[str]]:
    ours = row["ours"]
    for other in list(STAGES[name].targets) or [""]:
        sides = [ours, row[other]] if other else [ours]
        ratio = f"{sides[1]['ms'] / ours['ms']:.2f}" if other else ""
        shares = [f"{ours['flops'] / side['ms'] / 1e6 / gigaflops:.0%}" for side in sides if ours["flops"]]
        yield [
            name,
            f"{other} ({row[other]['variant']})" if other else "",
            *(f"{side['ms']:,.{0 if side['ms'] > 50 else 2}f}" for side in sides),
            *[""] * (not other),
            ratio,
            str(STAGES[name].targets.get(other, "")),
            " / ".join(shares),
            *(" / ".join(f"{side[key]:,.0f}" for side in sides) for key in ("compile_s", "peak_mib")),
        ]


if __name__ == "__main__":
    main()
