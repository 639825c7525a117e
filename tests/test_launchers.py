"""The launchers, against a fake gcloud, a fake Slurm, and a local.sh that only notes its arguments."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from tests.support import ROOT

AWKWARD = ['--config.text=it\'s "open"; $(touch owned) `id` *', "", "two\nlines \\ é", "-n"]
NOTE = '#!/bin/bash\n[[ $1 == install ]] && exit\nprintf "%s\\0" "$@" >>arguments\nexit "${STATUS:-0}"\n'


@pytest.fixture
def launch(tmp_path):
    checkout, programs = tmp_path / "my checkout", tmp_path / "bin"
    shutil.copytree(ROOT / "launch", checkout / "launch")
    shutil.copy(ROOT / ".gitignore", checkout)
    (checkout / "launch/local.sh").write_text(NOTE)
    subprocess.run(["git", "init", "-q", checkout], check=True)
    programs.mkdir()
    fakes = {
        "gcloud": f'exec "{sys.executable}" "{ROOT}/tests/fake_gcloud.py" "$@"',
        "sbatch": 'while [[ $1 == -* ]]; do shift; done; SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=2 exec "$@"',
        "srun": 'exec "$@"',
        "squeue": 'echo "7 $JOB_STATE"',
        "scontrol": 'echo "$@" >scontrol',
    }
    for name, body in fakes.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n")
        (programs / name).chmod(0o755)

    def run(script, *arguments, states="ACTIVE", **extra):
        (tmp_path / "states").write_text(states)
        variables = {"PATH": f"{programs}:{os.environ['PATH']}", "FAKE_CLOUD": str(tmp_path), **extra}
        return subprocess.run(
            [checkout / "launch" / script, *arguments],
            cwd=tmp_path,
            env={**os.environ, "EC2_JAX_POLL_SECONDS": "0.05", **variables},
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def noted(folder):
    return (folder / "arguments").read_text().split("\0")[:-1]


def test_arguments_reach_every_tpu_worker_intact_and_the_dry_run_prints_the_same_calls(launch, tmp_path):
    options = ["--zone", "us-west4-a", "--project=my-project", "--spot"]
    actions = [["create", "pod"], ["install", "pod"], ["run", "pod", "pretrain", *AWKWARD]]
    printed = "".join(launch("tpu.sh", *options, "--dry-run", *action).stdout for action in actions)
    assert not (tmp_path / "calls").exists()
    for action in actions:
        assert launch("tpu.sh", *options, *action).returncode == 0
    for worker in ("worker0", "worker1"):
        for _ in range(200):
            time.sleep(0 if (tmp_path / worker / "ec2_jax/status").exists() else 0.05)
        assert noted(tmp_path / worker / "ec2_jax") == ["pretrain", *AWKWARD, "--distributed"]
    assert not list(tmp_path.rglob("owned"))

    made = calls(tmp_path)
    assert {"--spot", "--zone=us-west4-a", "--project=my-project"} <= set(made[0])
    assert not any("delete" in call for call in made)
    (tmp_path / "calls").unlink()
    lines = [line for line in printed.splitlines() if line.startswith("gcloud")]
    echo = 'gcloud() { printf "%s\\0" "$@"; printf "\\1"; }\n'
    replayed = subprocess.run(["bash", "-c", echo + "\n".join(lines)], capture_output=True, text=True).stdout
    assert [call.split("\0")[:-1] for call in replayed.split("\1")[:-1]] == made


def test_keep_makes_a_preempted_slice_anew_and_never_forces_a_deletion(launch, tmp_path):
    command = ["keep", "pod", "pretrain", "--workdir", "gs://bucket/my run"]
    states = "WAITING_FOR_RESOURCES ACTIVE SUSPENDING SUSPENDED PROVISIONING ACTIVE"
    done = launch("tpu.sh", "--replace", "pod", *command, states=states)
    assert done.returncode == 0 and "still runs" in done.stderr
    changes = [call[3:5] for call in calls(tmp_path) if call[3] in ("create", "delete")]
    assert changes == [["create", "pod"], ["delete", "pod"], ["create", "pod"]]
    assert not any("--force" in call for call in calls(tmp_path))
    assert noted(tmp_path / "worker1/ec2_jax") == [*command[2:], "--distributed"]
    assert launch("tpu.sh", "--replace", "pod", *command, STATUS="3").returncode == 3


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["delete"], "the slice's name"),
        (["delete", "pod", "--dry-run"], "options come before"),
        (["delete", "*"], "lower-case letters"),
        (["keep", "pod", "pretrain", "--workdir=gs://b/r"], "--replace pod"),
        (["--replace", "other", "keep", "pod", "pretrain", "--workdir=gs://b/r"], "--replace pod"),
        (["--replace", "pod", "keep", "pod", "sweep", "--workdir=gs://b/r"], "runs on one host"),
        (["--replace", "pod", "keep", "pod", "pretrain", "--workdir", "runs/r"], "loses its disks"),
    ],
)
def test_a_doubtful_tpu_command_calls_nothing(launch, tmp_path, arguments, message):
    done = launch("tpu.sh", *arguments)
    assert done.returncode == 1 and message in done.stderr
    assert not (tmp_path / "calls").exists()


def test_a_one_host_command_starts_only_on_a_slice_with_one_host(launch, tmp_path):
    launch("tpu.sh", "create", "pod")
    launch("tpu.sh", "install", "pod")
    done = launch("tpu.sh", "run", "pod", "demo")
    assert done.returncode == 1 and "demo runs on one host, and a v5litepod-16" in done.stderr
    assert not any("setsid" in str(call) for call in calls(tmp_path))
    assert launch("tpu.sh", "run", "pod", "demo", FAKE_TYPE="v4-8").returncode == 0
    assert "setsid" in str(calls(tmp_path)[-1])


@pytest.mark.parametrize("given", [[], ["-c", "2"], ["--cpus-per-gpu=8"]])
def test_a_slurm_task_gets_several_cores_unless_they_are_chosen(launch, given):
    printed = launch("slurm.sh", "--dry-run", "train", *given, "--", "pretrain").stdout
    assert ("--cpus-per-task=4" in printed) == (not given)


def test_slurm_jobs_get_their_arguments_intact(launch, tmp_path):
    printed = launch("slurm.sh", "--dry-run", "sweep", "4", "--time=1:00:00", "--", *AWKWARD).stdout
    assert "--array=0-3 --ntasks=1 --time=1:00:00" in printed and not (tmp_path / "arguments").exists()
    assert launch("slurm.sh", "train", "--nodes=2", "--", "pretrain", *AWKWARD).returncode == 0
    assert launch("slurm.sh", "sweep", "4", "--", *AWKWARD).returncode == 0
    assert noted(tmp_path) == ["pretrain", *AWKWARD, "--distributed", "sweep", *AWKWARD, "--shard", "2/4"]


@pytest.mark.parametrize(
    "status, state, requeued",
    [("143", "RUNNING", True), ("143", "COMPLETING", False), ("1", "RUNNING", False)],
)
def test_only_a_job_that_saved_before_its_time_limit_is_requeued(launch, tmp_path, status, state, requeued):
    assert launch("slurm.sh", "train", "--", "pretrain", STATUS=status, JOB_STATE=state).returncode == int(
        status
    )
    assert (tmp_path / "scontrol").exists() == requeued
