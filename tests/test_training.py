import dataclasses
import functools
import json
import signal
import struct

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from ec2_jax.config import ModelConfig, TrainingConfig
from ec2_jax.errors import NonFiniteError
from ec2_jax.policy.model import build_method
from ec2_jax.runtime import mesh
from ec2_jax.storage.tensors import load_tree
from ec2_jax.training import steps
from ec2_jax.training.loop import Monitor, train
from ec2_jax.training.metrics import read_metrics
from tests import toy_run
from tests.support import assert_same_trees, finish, free_address, random_batch, run_python, start_python


def run_toy(folder, *arguments, devices=1, check=True):
    return run_python(
        "-m", "tests.toy_run", folder, *arguments, check=check, JAX_NUM_CPU_DEVICES=str(devices)
    )


def board_steps(folder):
    found = []
    for path in (folder / "tensorboard").iterdir():
        records = path.read_bytes()
        while records:
            (length,) = struct.unpack("<Q", records[:8])
            event = Event.FromString(records[12 : 12 + length])
            found += [event.step for value in event.summary.value if value.tag == "loss"]
            records = records[16 + length :]
    return found


@pytest.mark.slow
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


@pytest.mark.slow
def test_sigterm_saves_between_checkpoints_and_another_device_count_carries_on(tmp_path):
    stopped = run_toy(tmp_path / "stopped", "regression", 14, signal.SIGTERM.value, devices=4, check=False)
    assert "Toy is saved at step 16" in stopped.stderr
    assert [path.name for path in (tmp_path / "stopped/checkpoints").iterdir()] == ["16"]
    resumed, unbroken = (toy_run.fit(tmp_path / name, toy_run.REGRESSION) for name in ("stopped", "unbroken"))
    assert_close_runs(tmp_path / "stopped", tmp_path / "unbroken", resumed, unbroken)


@pytest.mark.slow
def test_eight_simulated_devices_and_two_hosts_train_ec2_as_one_device_does(tmp_path):
    run_toy(tmp_path / "eight", "ec2", devices=8)
    address = free_address()
    hosts = [
        start_python(
            "-m",
            "tests.toy_run",
            tmp_path / "hosts",
            "sharded",
            HOST=f"{address} 2 {index}",
            JAX_NUM_CPU_DEVICES="2",
        )
        for index in (0, 1)
    ]
    assert [finish(host)[0] for host in hosts] == [0, 0]
    assert {"ocdbt.process_0", "ocdbt.process_1"} <= {path.name for path in (tmp_path / "hosts").rglob("*")}
    expected = toy_run.fit(tmp_path / "one", toy_run.EC2)
    for name in ("eight", "hosts"):
        variables = load_tree(tmp_path / name / "variables")
        assert_close_runs(tmp_path / name, tmp_path / "one", variables, expected)
        assert_same_trees(toy_run.fit(tmp_path / name, toy_run.EC2), variables)  # Its checkpoint, on one.


def assert_close_runs(folder, other, variables, expected):
    for row, its_twin in zip(read_metrics(folder), read_metrics(other), strict=True):
        assert row == pytest.approx(its_twin, rel=1e-3)
    gaps = np.concatenate(
        [np.abs(x).ravel() for x in jax.tree.leaves(jax.tree.map(np.subtract, variables, expected))]
    )
    # Adam magnifies rounding where the true gradient is zero, as it is for the keys' biases.
    assert np.quantile(gaps, 0.99) < 1e-5 and gaps.max() < 2e-3


@pytest.mark.slow
def test_bfloat16_changes_the_losses_by_under_two_percent(tmp_path):
    module, sample, config = toy_run.EC2
    for precision in ("float32", "bfloat16"):
        toy_run.fit(tmp_path / precision, (module, sample, dataclasses.replace(config, precision=precision)))
    exact, rounded = (
        [row["loss"] for row in read_metrics(tmp_path / name)] for name in ("float32", "bfloat16")
    )
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.02)


@pytest.mark.slow
def test_the_base_models_step_lowers_for_tpu_and_cuda():
    model, config = ModelConfig(size="base"), TrainingConfig(batch_size=256, precision="bfloat16")
    module, batch, key = build_method(model, range(20)), random_batch(model, 256), jax.random.key(0)
    state = jax.eval_shape(functools.partial(steps.initial_state, module, config), {}, batch, key)
    step = jax.jit(functools.partial(steps.advance, module, config, mesh.placement(256, 0, False)))
    batches = jax.tree.map(lambda leaf: leaf[None], batch)
    exported = jax.export.export(step, platforms=("tpu", "cuda"))(state, batches, np.arange(1), key)
    assert exported.platforms == ("tpu", "cuda") and "512x2048xbf16" in exported.mlir_module()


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
