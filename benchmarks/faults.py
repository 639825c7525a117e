"""Kills, a full disk and rival runs. Each must end cleanly, and then give an unbroken run's result."""

import contextlib
import functools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.runtime.parallel import cores, map_ahead
from ec2_jax.storage import files
from ec2_jax.storage.cache import cache_root

_COMMANDS = {
    "prepare": ["--config.corpus.clips_per_task=12"],
    "pretrain": ["--config.training.steps=1000"],
    "sweep": ["--config.counts=2,3"],
}
_KILLS = {"prepare": 6, "pretrain": 7, "sweep": 7}
_PROGRAMS = cache_root() / "programs"
_IMPORTS = 3.0  # Seconds in which a kill would test nothing.


class Run:
    """A command in a process group of its own, with the work directory and the cache under `folder`."""

    def __init__(self, command: str, folder: Path, *extra: str, workdir: str = "run") -> None:
        self.workdir, self._log = folder / workdir, tempfile.TemporaryFile("w+")  # noqa: SIM115
        line = [
            sys.executable,
            "-m",
            f"experiments.{command}",
            "--config",
            f"{command}:smoke",
            *_COMMANDS[command],
        ]
        # Compiled programs are shared, or most of the moments would fall within the compiler.
        caches = {"EC2_JAX_CACHE": str(folder / "cache"), "JAX_COMPILATION_CACHE_DIR": str(_PROGRAMS)}
        self.process = subprocess.Popen(
            [*line, "--workdir", str(self.workdir), *extra],
            env={**os.environ, **caches, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def finish(self, *statuses: int) -> str:
        """Its last line of output. Nothing that it started may outlive it."""
        status, deadline = self.process.wait(600), time.monotonic() + 20
        self._log.seek(0)
        output = self._log.read()
        # When a save fails, TensorStore's unfinished writes each print one that cannot be caught.
        stray = output.count("Traceback") - output.count("RuntimeError: Event loop is closed")
        assert status in statuses and stray <= 0, f"Status {status}:\n{output}"
        while survivors := [each for each in psutil.process_iter() if self._owns(each)]:
            assert time.monotonic() < deadline, survivors
            time.sleep(0.1)
        return output.strip().rpartition("\n")[2]

    def result(self) -> Any:
        """Digests of all that it made, but for times and paths."""
        self.finish(0)
        made = [*self.workdir.glob("dataset/*array_record*"), *self.workdir.glob("cells/*.json")]
        made += [path for name in ("*.safetensors", "metrics.jsonl") for path in self.workdir.rglob(name)]
        summary = json.loads((self.workdir / "results.json").read_text())["summary"]
        return summary, {str(path.relative_to(self.workdir)): files.digest_files([path]) for path in made}

    def _owns(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            return os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE
        return False


class Trials:
    def __init__(self, command: str, scratch: Path) -> None:
        self._command, self._scratch = command, scratch

    @functools.cached_property
    def _unbroken(self) -> tuple[Any, float]:
        began = time.monotonic()
        return self._start(self._fresh()).result(), time.monotonic() - began

    def kills(self) -> Row:
        """Each run resumes the one killed before it. One that ends first is checked, and all begins anew."""
        rng, longest, folder = random.Random(self._command), 0.4 * self._unbroken[1], self._fresh()
        moments: list[float] = []
        while len(moments) < _KILLS[self._command]:
            run, moment = self._start(folder), rng.uniform(_IMPORTS, longest)
            try:
                run.process.wait(moment)
                assert run.result() == self._unbroken[0]
                folder, longest = self._fresh(), moment
            except subprocess.TimeoutExpired:
                run.process.kill()
                run.finish(-9, 0)
                moments.append(round(moment, 1))
        assert self._start(folder).result() == self._unbroken[0]
        return {"outcome": f"Killed after {', '.join(map(str, moments))} s; equal"}

    def full_disk(self, disk: Path) -> Row:
        """Leaves a little more room after each failure, so that the disk fills at several places."""
        with tempfile.TemporaryDirectory(dir=disk) as name:
            ballast = Path(name) / "ballast"
            messages: list[str] = []
            with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
                while file.write(bytes(2**16)):
                    pass
            while True:
                os.truncate(ballast, ballast.stat().st_size - int(2**18 * 3 ** len(messages)))
                run = self._start(Path(name))
                if not run.process.wait():
                    assert run.result() == self._unbroken[0] and messages
                    return {"outcome": f"Filled {len(messages)} times; equal", "messages": messages}
                messages.append(run.finish(1).replace(name, "")[:160])

    def rivals(self) -> Row:
        folder = self._fresh()
        runs = [self._start(folder, workdir=name) for name in ("same", "same", "other")]
        refusals = [run for run in runs if run.process.wait()]
        assert len(refusals) == 1 and "Another run is using" in refusals[0].finish(1)
        assert all(run.result() == self._unbroken[0] for run in runs if run not in refusals)
        return {"outcome": "The second in one directory is refused; both that fill one cache are equal"}

    def killed_host(self) -> Row:
        def hosts(folder: Path) -> list[Run]:
            with socket.create_server(("127.0.0.1", 0)) as server:
                flags = f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--hosts=2"
            return [self._start(folder, *flags, f"--host={index}") for index in (0, 1)]

        def result(folder: Path) -> Any:
            return [run.result() for run in hosts(folder)][-1]

        expected, folder, waits = result(self._fresh()), self._fresh(), []
        for victim, step in ((1, 200), (0, 600)):
            runs = hosts(folder)
            while not (folder / f"run/checkpoints/{step}").exists():
                assert runs[0].process.poll() is None, runs[0].finish()
                time.sleep(0.01)
            runs[victim].process.kill()
            began = time.monotonic()
            runs[1 - victim].finish(1, -6)  # JAX itself aborts a host that has lost the leader.
            waits.append(f"{time.monotonic() - began:.0f}")
            runs[victim].finish(-9)
        assert result(folder) == expected
        return {"outcome": f"Each killed in turn; the other ended within {' and '.join(waits)} s; equal"}

    def _fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _start(self, folder: Path, *extra: str, **options: str) -> Run:
        return Run(self._command, folder, *extra, **options)


def main() -> None:
    parser = arguments("faults", __doc__)
    parser.add_argument(
        "disk", type=Path, help="a folder on a small file system of its own, which this FILLS"
    )
    options = parser.parse_args()
    if psutil.disk_usage(str(options.disk)).total > 2**28:
        parser.error("Give a file system of at most 256 MB, such as: mount -t tmpfs -o size=32m none FOLDER")
    record = Record(options.output)
    with tempfile.TemporaryDirectory() as scratch:

        def try_out(command: str) -> None:
            trials = Trials(command, Path(scratch))
            record.row(f"kill -9, `{command}`", trials.kills)
            if command == "pretrain":
                record.row("A full disk, `pretrain`", trials.full_disk, options.disk)
            if command == "prepare":
                record.row("Rival runs, `prepare`", trials.rivals)
                record.row("A killed host of two, `pretrain`", Trials("pretrain", Path(scratch)).killed_host)

        list(map_ahead(try_out, ("pretrain", "sweep", "prepare"), cores()))
    print_table(("Fault", "Outcome"), ((name, row["outcome"]) for name, row in sorted(record.rows.items())))


if __name__ == "__main__":
    main()
