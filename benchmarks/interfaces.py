"""Each command and public function on a small and a large input, and training on a very large dataset."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import ec2_jax
from benchmarks import synthetic
from benchmarks.contest import seconds
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import ModelConfig, TrainingConfig
from ec2_jax.data.video import encode_mp4
from ec2_jax.policy.model import build_method
from ec2_jax.runtime import mesh
from ec2_jax.training.loop import Run

_TASK = "door-open"  # Nothing was tuned on it.


def python(*words: Any) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def commands(demo: Path, scratch: Path) -> dict[str, Callable[[], Any]]:
    """In order: the later ones use what the earlier ones made."""

    def command(name: str, workdir: str, *words: Any) -> Callable[[], Any]:
        return functools.partial(python, "-m", f"experiments.{name}", "--workdir", scratch / workdir, *words)

    rows: dict[str, Callable[[], Any]] = {
        "`--help`": functools.partial(python, "-m", "experiments.demo", "--help"),
        "`import ec2_jax`": functools.partial(python, "-c", "import ec2_jax"),
        "`demo`, already finished": functools.partial(python, "-m", "experiments.demo", "--workdir", demo),
    }
    for count, episodes in ((2, 2), (50, 200)):
        recording = f"--config.tasks={_TASK}", f"--config.demonstrations.count={count}"
        data, policy = scratch / f"data{count}/dataset", scratch / f"fit{count}/policy"
        rows |= {
            f"`prepare`, recording {count} demonstrations": command(
                "prepare", f"data{count}", *recording, "--config.record=demonstrations"
            ),
            f"`few_shot`, {count} demonstrations": command(
                "few_shot", f"fit{count}", *recording, "--model", demo / "model", "--data", data
            ),
            f"`evaluate`, {episodes} episodes": command(
                "evaluate", f"scores{count}", "--policy", policy, f"--config.evaluation.episodes={episodes}"
            ),
        }
    return rows


def functions(demo: Path, scratch: Path) -> dict[str, Callable[[], Any]]:
    model, policy = ec2_jax.load_model(demo / "model"), ec2_jax.load_policy(demo / "policies/hammer/video")
    by_text, short, long = (
        ec2_jax.load_policy(demo / "policies/hammer/text"),
        synthetic.frames(8),
        scratch / "long.mp4",
    )
    long.write_bytes(encode_mp4([np.full((720, 1280, 3), time % 256, np.uint8) for time in range(300)], 30))
    return {
        "`open_dataset`, 50 episodes": lambda: ec2_jax.open_dataset(scratch / "data50/dataset"),
        "`open_dataset`, and all their frames": lambda: [
            each.frames for each in ec2_jax.open_dataset(scratch / "data50/dataset")
        ],
        "`load_model`": lambda: ec2_jax.load_model(demo / "model"),
        "`load_policy`": lambda: ec2_jax.load_policy(demo / "policies/hammer/text"),
        "`speak`, 8 frames": lambda: model.speak(short),
        "`speak`, a file of 300 at 720p": lambda: model.speak(long),
        "`reset`, 3 words": lambda: by_text.reset(text="hit the nail"),
        "`reset`, 120 words": lambda: by_text.reset(text="hit the nail " * 40),
        "`reset`, a video": lambda: policy.reset(video=short),
        "`evaluate`, 1 episode": lambda: ec2_jax.evaluate(by_text, "hammer", 1),
    }


def large_dataset(scratch: Path) -> Row:
    """The game's step in turns on 15,000 and 1.5 million frames. Memory leaves out the mapped files."""
    config, training = ModelConfig(method="game"), TrainingConfig(steps=10**6)
    dispatches, row = {}, {}
    for frames in (15_000, 1_500_000):
        path = scratch / f"{frames}.npy"
        np.save(path, np.random.default_rng(0).standard_normal((frames, config.latent_dim), np.float32))
        before = _private_mib()
        sampler = synthetic.clip_sampler(config, np.load(path, mmap_mode="r"))
        for step in range(1000):
            sampler.sample(np.random.default_rng(step), training.batch_size)
        row[f"MiB held for {frames:,} frames"] = max(_private_mib() - before, 0)
        dispatches[frames] = Run(
            build_method(config, sampler.vocabulary), sampler.sample, training, 0
        ).advance(0)
        next(dispatches[frames])
    times = [[seconds(functools.partial(next, each)) for each in dispatches.values()] for _ in range(3)]
    steps = 1e3 * np.median(times, 0) / training.log_every
    return row | {
        f"ms a step on {frames:,} frames": round(ms) for frames, ms in zip(dispatches, steps, strict=True)
    }


def _private_mib() -> int:
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) // 2**20


def main() -> None:
    parser = arguments("interfaces", __doc__)
    parser.add_argument("demo", type=Path, help="the work directory of a finished `demo`")
    options = parser.parse_args()
    record = Record(options.output)
    mesh.offer_cores_as_devices()

    def measure(scratch: Path) -> Row:
        os.environ["EC2_JAX_CACHE"] = str(scratch / "cache")
        times = {name: [round(seconds(run), 2)] for name, run in commands(options.demo, scratch).items()}
        return times | {
            name: [round(seconds(run), 3) for _ in range(2)]
            for name, run in functions(options.demo, scratch).items()
        }

    with tempfile.TemporaryDirectory() as scratch:
        rows = record.row("seconds", measure, Path(scratch))
        print_table(
            ("Call", "First time, s", "Again, s"), ([name, *times, ""][:3] for name, times in rows.items())
        )
        print_table(("Figure", "Value"), record.row("large dataset", large_dataset, Path(scratch)).items())


if __name__ == "__main__":
    main()
