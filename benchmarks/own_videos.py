"""A user's whole job on 720p videos, from an empty cache, and again with ten times the videos."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import scipy.ndimage

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.data.video import encode_mp4

_SHAPE, _FPS, _FRAMES, _SIDE = (720, 1280), 30, 60, 96
_SENTENCES = [f"move the block to the {place}" for place in ("box", "tray", "shelf", "sink", "mat", "door")]
_DEMONSTRATIONS = 12
_PRETRAINING_STEPS = 200  # A step takes as long however many videos there are.


def film(folder: Path, numbers: range, with_actions: bool) -> None:
    """A block slides over a textured table, from a random start to its sentence's goal."""
    noise = np.random.default_rng(0).normal(size=(*_SHAPE, 3))
    table = (110 + 900 * scipy.ndimage.gaussian_filter(noise, (12, 12, 0))).clip(0, 255).astype(np.uint8)
    goals = np.random.default_rng(1).random((len(_SENTENCES), 2))
    folder.mkdir(parents=True, exist_ok=True)
    for number in (each for each in numbers if not (folder / f"{each}.mp4").exists()):
        path = np.linspace(
            np.random.default_rng([2, number]).random(2), goals[number % len(goals)], _FRAMES + 1
        )
        frames = np.repeat(table[None], _FRAMES, axis=0)
        for frame, (top, left) in zip(frames, (path * np.subtract(_SHAPE, _SIDE)).astype(int), strict=False):
            frame[top : top + _SIDE, left : left + _SIDE] = 250, 240, 40
        if with_actions:
            rows, header = np.hstack([np.diff(path, axis=0), path[:-1]]), "action_0,action_1,state_0,state_1"
            np.savetxt(folder / f"{number}.csv", rows, delimiter=",", header=header, comments="")
        (folder / f"{number}.mp4").write_bytes(encode_mp4(frames, _FPS))
    labels = (f"{number}.mp4,{_SENTENCES[number % len(_SENTENCES)]}\n" for number in numbers)
    (folder / "metadata.csv").write_text("file_name,text\n" + "".join(labels))


def timed(folder: Path, command: str, *options: str) -> tuple[float, int]:
    """Seconds, and the peak MiB without mapped files, which the system drops when memory is short."""
    began, peak = time.perf_counter(), 0
    line = [sys.executable, "-m", f"experiments.{command}", *options]
    with psutil.Popen(line, env=os.environ | {"EC2_JAX_CACHE": str(folder / "cache")}) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, line)
    return time.perf_counter() - began, peak // 2**20


def measure(sources: Path, count: int) -> Row:
    film(sources / "demos", range(_DEMONSTRATIONS), with_actions=True)
    film(sources / "videos", range(_DEMONSTRATIONS, _DEMONSTRATIONS + count), with_actions=False)
    with tempfile.TemporaryDirectory() as scratch:
        run, names = Path(scratch), ("videos", "demos")
        data = [f"--data={run / name / 'dataset'}" for name in names]
        stages = {
            "prepare": [[f"--source={sources / name}", f"--workdir={run / name}"] for name in names],
            "pretrain": [
                [*data, f"--config.training.steps={_PRETRAINING_STEPS}", f"--workdir={run / 'model'}"]
            ],
            "few_shot": [[*data, f"--model={run / 'model/model'}", f"--workdir={run / 'policy'}"]],
        }
        row = {}
        for command, calls in stages.items():
            seconds, peaks = zip(*(timed(run, command, *options) for options in calls), strict=True)
            row[command] = {"seconds": round(sum(seconds)), "peak_mib": max(peaks)}
    return row


def main() -> None:
    parser = arguments("own_videos", __doc__)
    parser.add_argument("--videos", type=int, nargs="+", default=[30, 300], help="of two seconds each")
    options = parser.parse_args()
    record, sources = Record(options.output), options.output.with_suffix("")
    rows = {count: record.row(f"{count} videos", measure, sources, count) for count in options.videos}
    print_table(
        ["Videos", *(f"`{command}`, s (peak MiB)" for command in rows[options.videos[0]]), "In all, s"],
        (
            [
                f"{count:,}",
                *(f"{each['seconds']:,} ({each['peak_mib']:,})" for each in row.values()),
                f"{sum(each['seconds'] for each in row.values()):,}",
            ]
            for count, row in rows.items()
        ),
    )


if __name__ == "__main__":
    main()
