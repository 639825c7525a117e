"""`prepare` on folders of videos, beside decoding, scaling and encoding the same frames on the same cores."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import scipy.ndimage

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.data.episodes import encode_png
from ec2_jax.data.video import encode_mp4, shrink
from ec2_jax.runtime.parallel import cores

_FOLDERS = [(300, 20, (192, 256)), (3000, 20, (192, 256)), (20, 300, (720, 1280))]


def measure(episodes: int, length: int, shape: tuple[int, int]) -> Row:
    height, width = shape
    noise = np.random.default_rng(0).normal(size=(height, width + length, 3))
    scene = (128 + 500 * scipy.ndimage.gaussian_filter(noise, (4, 4, 0))).clip(0, 255).astype(np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        source, workdir = Path(scratch, "videos"), Path(scratch, "run")
        source.mkdir()
        videos = [source / f"{number}.mp4" for number in range(episodes)]
        videos[0].write_bytes(encode_mp4([scene[:, t : t + width].copy() for t in range(length)], 30))
        for video in videos[1:]:
            shutil.copy(videos[0], video)

        began = time.perf_counter()
        with ThreadPoolExecutor(cores()) as threads:
            list(threads.map(_decode_and_encode, videos))
        alone, began = time.perf_counter() - began, time.perf_counter()
        command = [sys.executable, "-m", "experiments.prepare", f"--source={source}", f"--workdir={workdir}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
        whole = time.perf_counter() - began
        stage = json.loads((workdir / "results.json").read_text())["seconds"]
    return {
        "alone_s": round(alone, 1),
        "stage_s": stage,
        "command_s": round(whole, 1),
        "peak_mib": peak // 1024,
    }


def _decode_and_encode(path: Path) -> None:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            encode_png(shrink(frame.to_ndarray(format="rgb24"), 128))


def main() -> None:
    record = Record(arguments("prepare", __doc__).parse_args().output)

    def rows() -> Iterator[list[Any]]:
        for episodes, length, shape in _FOLDERS:
            name = f"{episodes:,} of {length} frames, {shape[1]}×{shape[0]}"  # noqa: RUF001
            row = record.row(name, measure, episodes, length, shape)
            times = (f"{row[key]} ({row['alone_s'] / row[key]:.0%})" for key in ("stage_s", "command_s"))
            yield [name, row["alone_s"], *times, row["peak_mib"]]

    print_table(["Videos", "Alone, s", "`prepare`, s (speed)", "With start-up", "Peak MiB"], rows())


if __name__ == "__main__":
    main()
