import dataclasses
import json
import signal
import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from ec2_jax.errors import NonFiniteError
from ec2_jax.policy.tensors import load_tree
from ec2_jax.training.loop import Monitor, train
from ec2_jax.training.metrics import read_metrics
from tests import toy_run
from tests.support import assert_same_trees, run_python


def run_toy(folder, *arguments, devices=1, check=True):
    return run_python(
        "-m", "tests.toy_run", folder, *arguments, check=check, JAX_NUM_CPU_DEVICES=str(devices)
    )


def board_steps(folder):
    steps = []
    for path in (folder / "tensorboard").iterdir():
        records = path.read_bytes()
        while records:
            (length,) = struct.unpack("<Q", records[:8])
            event = Event.FromString(records[12 : 12 + length])
            steps += [event.step for value in event.summary.value if value.tag == "loss"]
            records = records[16 + length :]
    return steps


def test_kill_resume_kill_resume_equals_an_unbroken_run(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken run"
    expected = toy_run.fit(unbroken, toy_run.REGRESSION)
    # Both kills come after rows that no checkpoint covers.
    for step in (16, 27):
        assert run_toy(broken, "regression", step, check=False).returncode == -signal.SIGKILL
        assert read_metrics(broken)[-1]["step"] % 10
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"step": 28, "lo')
    assert_same_trees(toy_run.fit(broken, toy_run.REGRESSION), expected)
    assert read_metrics(broken) == read_metrics(unbroken)
    assert [row["step"] for row in read_metrics(broken)] == board_steps(broken) == list(range(2, 42, 2))
    assert read_metrics(broken)[-1]["loss"] < read_metrics(broken)[0]["loss"] / 2
    position = json.loads((broken / "checkpoints/40/position/metadata").read_text())
    assert position["batches"] == 40


def test_four_simulated_devices_train_ec2_as_one_does_and_their_checkpoint_opens_on_one(tmp_path):
    run_toy(tmp_path / "four", "ec2", devices=4)
    toy_run.fit(tmp_path / "one", toy_run.EC2)
    for one, four in zip(read_metrics(tmp_path / "one"), read_metrics(tmp_path / "four"), strict=True):
        assert four == pytest.approx(one, rel=1e-3)
    assert_same_trees(toy_run.fit(tmp_path / "four", toy_run.EC2), load_tree(tmp_path / "four/variables"))


def test_a_nan_is_an_error_and_reaches_no_checkpoint(tmp_path):
    module, sample, config = toy_run.REGRESSION
    calls = []

    def poisoned(rng, size):
        calls.append(size)
        x, y = sample(rng, size)
        return x, y * (np.nan if len(calls) > 15 else 1)

    with pytest.raises(NonFiniteError, match="steps 14 to 16"):
        toy_run.fit(tmp_path, (module, poisoned, config))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["10"]


def test_constants_stay_frozen_and_the_monitor_runs_on_time(tmp_path):
    module, sample, config = toy_run.REGRESSION
    config = dataclasses.replace(config, steps=11, weight_decay=0.5)
    constants = {"gain": np.full((1, 1), 3, np.float32)}
    monitor = Monitor(lambda variables: {"gain": variables["constants"]["gain"].item()}, every=4)
    train(
        module, sample, config, seed=0, folder=tmp_path, description="", constants=constants, monitor=monitor
    )
    assert {row["step"]: row["gain"] for row in read_metrics(tmp_path) if "gain" in row} == {
        4: 3,
        8: 3,
        11: 3,
    }
