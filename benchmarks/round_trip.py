"""Demonstrations written out and read back as a user's data, against the same ones used directly."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.cli import load_config
from ec2_jax.data.video import encode_mp4
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.evaluation.scoring import MismatchWarning
from ec2_jax.stages import few_shot, prepare

_EPISODES = 20


def write_videos(dataset: Path, folder: Path) -> None:
    folder.mkdir()
    labels = ["file_name,text"]
    for index, episode in enumerate(ec2_jax.open_dataset(dataset)):
        assert episode.fps and episode.actions is not None and episode.proprio is not None
        (folder / f"{index}.mp4").write_bytes(encode_mp4(episode.frames, episode.fps))
        tables = {"action": episode.actions, "state": episode.proprio}
        header = ",".join(f"{name}_{i}" for name, table in tables.items() for i in range(table.shape[1]))
        rows = np.hstack(list(tables.values()))
        np.savetxt(folder / f"{index}.csv", rows, delimiter=",", header=header, comments="")
        labels.append(f"{index}.mp4,{episode.instructions[0]}")
    (folder / "metadata.csv").write_text("\n".join(labels))


def measure(task: str, model: str) -> Row:
    warnings.simplefilter("ignore", MismatchWarning)  # A user's data does not name its simulator.
    row = {}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "direct")
        recording = {"record": "demonstrations", "tasks": task, "lerobot": True}
        prepare.run(load_config("prepare", "prepare", recording), out)
        write_videos(out / "dataset", out / "videos")
        for route in ("direct", "lerobot", "videos"):
            folder = Path(scratch, route)
            if route != "direct":
                prepare.run(load_config("prepare", "prepare", {"source": str(out / route)}), folder)
            settings = {"model_path": model, "data": str(folder / "dataset")}
            few_shot.run(load_config("few_shot", "few_shot", settings), folder / "fit")
            policy = ec2_jax.load_policy(folder / "fit/policy")
            result = ec2_jax.evaluate(policy, task, _EPISODES, text=all_sentences(task)[0], camera="left")
            row[route] = result.success_rate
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

    print_table(["Success %", "Direct", "Through LeRobot", "Through H.264"], rows())


if __name__ == "__main__":
    main()
