"""Commands on two real processes, and in a bucket that is really a folder."""

import json
import shutil
import signal
import time

import numpy as np
import pytest

import ec2_jax
from benchmarks.synthetic import clip_sampler
from ec2_jax.config import ModelConfig
from ec2_jax.errors import UserError
from ec2_jax.storage import remote
from tests import folder_bucket
from tests.support import finish, free_address, read_results, run_here, start_python


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKETS", str(tmp_path))
    return tmp_path / "bucket"


def start_hosts(command, *arguments):
    common = "-m", folder_bucket.__name__, command, "--config", f"{command}:smoke", *arguments
    address = free_address()
    return [
        start_python(*common, "--coordinator", address, "--hosts", 2, "--host", index) for index in (0, 1)
    ]


@pytest.mark.slow
def test_two_hosts_survive_a_kill_and_a_preemption_in_a_bucket_and_one_finishes(bucket):
    settings = (
        "--workdir",
        "gs://bucket/my run",
        "--config.training.steps=400",
        "--config.training.checkpoint_every=25",
    )
    index = bucket / "my run/.index.json"

    def saved_step():
        names = json.loads(index.read_text()) if index.exists() else []
        return max((int(name.split("/")[1]) for name in names if name.startswith("checkpoints")), default=0)

    for number, statuses in ((signal.SIGKILL, [1, -signal.SIGKILL]), (signal.SIGTERM, [143, 143])):
        before, hosts = saved_step(), start_hosts("ec_game", *settings)
        deadline = time.monotonic() + 200
        while saved_step() == before:
            running = all(host.poll() is None for host in hosts)
            assert running and time.monotonic() < deadline, [finish(host) for host in hosts]
            time.sleep(0.05)
        hosts[1].send_signal(number)
        endings = [finish(host) for host in hosts]
        assert [status for status, _ in endings] == statuses
    assert f"saved at step {saved_step()}" in endings[0][1]

    assert (
        finish(start_python("-m", folder_bucket.__name__, "ec_game", "--config", "ec_game:smoke", *settings))[
            0
        ]
        == 0
    )
    rows = (bucket / "my run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(row)["step"] for row in rows] == list(range(25, 425, 25))
    assert read_results(bucket / "my run")["summary"]["accuracy_reversed"] > 0.7
    assert ec2_jax.load_model("gs://bucket/my run/model").config.method == "game"
    assert not (bucket / "my run/.lease").exists()


@pytest.mark.slow
def test_two_hosts_share_out_an_evaluation_and_get_one_hosts_outcomes(demo, tmp_path):
    settings = "--policy", demo / "policies/drawer-open/text", "--config.evaluation.episodes=5"
    hosts = start_hosts("evaluate", "--workdir", tmp_path / "two", *settings)
    one = run_here("evaluate", tmp_path / "one", *settings)
    assert [finish(host)[0] for host in hosts] == [0, 0]
    two = read_results(tmp_path / "two")
    assert two["evaluations"] == one["evaluations"] and two["hardware"]["hosts"] == 2


def test_a_hosts_share_of_a_batch_is_those_rows_of_the_whole():
    sampler = clip_sampler(ModelConfig(tokenizer="bytes", latent_dim=2))
    whole, part = (sampler.sample(np.random.default_rng(0), 8, rows) for rows in (None, range(4, 8)))
    assert len(set(whole.content)) == 8
    for table, rows in zip(whole, part, strict=True):
        np.testing.assert_array_equal(table[4:], rows)


def test_a_bucket_is_read_afresh_when_it_changes_and_refuses_a_second_run(bucket, demo):
    shutil.copytree(demo / "model", bucket / "model")
    first = remote.local("gs://bucket/model/")
    assert remote.local("gs://bucket/model") == first
    (bucket / "model/note").write_text("new")
    assert (remote.local("gs://bucket/model") / "note").read_text() == remote.local(
        "gs://bucket/model/note"
    ).read_text()
    with pytest.raises(UserError, match="gs://bucket/none does not exist"):
        ec2_jax.open_dataset("gs://bucket/none")

    one, other = (remote.Mirror("gs://bucket/run", (), 0) for _ in range(2))
    with one.leased(), pytest.raises(UserError, match="Another run is using gs://bucket/run"), other.leased():
        pass


def test_a_bucket_folder_with_someone_elses_model_is_left_alone(bucket):
    (bucket / "theirs/model").mkdir(parents=True)
    (bucket / "theirs/model/weights").write_text("precious")
    with pytest.raises(SystemExit, match="gs://bucket/theirs already has model"):
        run_here("ec_game", "gs://bucket/theirs")
    assert [path.name for path in (bucket / "theirs").rglob("*")] == ["model", "weights"]
