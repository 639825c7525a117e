"""Stored files that someone else made or that were damaged, full disks, and the Hub's revisions."""

import functools
import json
import os
import re
import shutil
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ec2_jax
from ec2_jax import UserError
from ec2_jax.config import DriverConfig
from ec2_jax.data import hub
from ec2_jax.data.rlds import write_dataset
from ec2_jax.lcil.driver import TrainedDriver
from ec2_jax.lcil.methods import Driver
from ec2_jax.policy.export import export_policy, import_policy
from ec2_jax.storage import files
from ec2_jax.storage.cache import cached
from tests import layouts, toy_run
from tests.support import ROOT, moving_square, run_here

STORED = ROOT / "tests/data/version1"
OBSERVATION = np.zeros((32, 32, 3), np.uint8), [0, 0.6, 0.2, 1]
# For each role, a module that defines it as the stored policy had it.
OWN_CLASSES = {
    "method": "from ec2_jax.methods.ec2 import EC2 as Own",
    "speaker": "from ec2_jax.models.speaker import GPTSpeaker as Own",
    "listener": "from ec2_jax.models.listener import GRUListener as Own",
}


@pytest.fixture
def shared(tmp_path):
    """A policy as this release writes it."""
    export_policy(import_policy(STORED / "policy"), tmp_path / "shared")
    return tmp_path / "shared"


def edit(path, key, value):
    content = json.loads(path.read_text())
    *parents, name = key.split(".")
    functools.reduce(dict.get, parents, content)[name] = value
    path.write_text(json.dumps(content))


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def first_action(folder, **options):
    policy = ec2_jax.load_policy(folder, **options)
    policy.reset(text="press the button")
    return policy.act(*OBSERVATION)


@pytest.fixture(params=OWN_CLASSES)
def own_class(request, shared, monkeypatch):
    """The policy names a module in its own folder, which is importable from the parent folder."""
    (shared / "extra.py").write_text(OWN_CLASSES[request.param])
    edit(shared / "model/model.json", f"model.{request.param}", "shared.extra:Own")
    monkeypatch.syspath_prepend(shared.parent)
    yield "shared.extra:Own"
    for name in ("shared", "shared.extra"):
        sys.modules.pop(name, None)


def test_a_stored_class_is_imported_only_when_its_whole_name_is_trusted(shared, own_class):
    for trust in ((), "shared", "shared.extra:Owner", ["shared.extra:Other"]):
        with pytest.raises(UserError, match=re.escape(f"trust=['{own_class}']")):
            ec2_jax.load_policy(shared, trust=trust)
    with pytest.raises(UserError, match="runs its code"):
        ec2_jax.load_model(shared / "model")
    for command, *arguments in [
        ("evaluate", "--policy", shared),
        ("few_shot", "--model", shared / "model"),
        ("analyze", "--model", shared / "model"),
    ]:
        with pytest.raises(SystemExit, match=f"--trust {own_class} to a command"):
            run_here(command, shared.parent / command, *arguments)
    assert "shared" not in sys.modules
    np.testing.assert_array_equal(first_action(shared, trust=own_class), first_action(STORED / "policy"))


@pytest.mark.slow
@pytest.mark.parametrize("own_class", ["method"], indirect=True)
def test_commands_take_a_trusted_class_from_fitting_to_a_score(shared, own_class, tmp_path):
    trust = "--trust", own_class
    run_here("few_shot", tmp_path / "fit", "--model", shared / "model", *trust)
    scoring = "--policy", tmp_path / "fit/policy", "--config.evaluation.horizon=8"
    assert run_here("evaluate", tmp_path / "scored", *scoring, *trust)["summary"] == {"success_rate": 0}


@pytest.mark.parametrize("prepared", [True, False])
def test_a_datasets_description_cannot_import_a_module(tmp_path, monkeypatch, prepared):
    folder = tmp_path / "data"
    shutil.copytree(STORED / "prepared/dataset", folder) if prepared else layouts.rlds(folder, "tfrecord")
    (tmp_path / "beside.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    edit(next(folder.rglob("features.json")), "pythonClassName", "beside.Features")
    with pytest.raises(UserError) as caught:
        ec2_jax.open_dataset(folder)
    assert "beside" not in sys.modules and "features.json names the class 'beside.Features'" in str(
        caught.value
    )


@pytest.mark.parametrize("name", ["head", "model/model", "model/backbone"])
def test_a_flipped_bit_in_a_policys_weights_names_the_file(shared, name):
    flip(shared / f"{name}.safetensors", -3)
    with pytest.raises(UserError, match=f"{name}.safetensors is damaged.*Copy or download"):
        ec2_jax.load_policy(shared)


def test_a_driver_is_checked_unless_it_was_stored_without_a_checksum(tmp_path):
    TrainedDriver(Driver(DriverConfig(), "lcil"), {"weight": np.zeros(2, np.int8)}).save(tmp_path / "driver")
    flip(tmp_path / "driver/driver.safetensors", -1)
    with pytest.raises(UserError, match=r"driver\.safetensors is damaged"):
        ec2_jax.load_driver(tmp_path / "driver")
    description = files.read_manifest(tmp_path / "driver", "driver")
    del description["checksums"]
    files.write_manifest(tmp_path / "driver", "driver", description)
    assert ec2_jax.load_driver(tmp_path / "driver").variables["weight"].tolist() == [0, 1]


@given(offset=st.integers(0, 143))
def test_a_flipped_bit_in_a_datasets_actions_is_refused(tmp_path_factory, offset):
    folder, actions = tmp_path_factory.mktemp("data") / "set", np.arange(36, dtype="<f4").reshape(12, 3)
    write_dataset(folder, [moving_square(0, actions=actions)])
    (shard,) = folder.glob("*.array_record*")
    flip(shard, shard.read_bytes().index(actions.tobytes()) + offset)
    with pytest.raises(UserError, match=f"episode 0 of {folder}.*hash mismatch"):
        ec2_jax.open_dataset(folder)[0]


def test_damage_to_any_file_of_a_checkpoint_names_it_and_the_remedy_works(tmp_path):
    toy_run.fit(tmp_path, toy_run.REGRESSION)
    step, rows = tmp_path / "checkpoints/40", (tmp_path / "metrics.jsonl").read_text()
    paths = [path for path in step.glob("*/**/*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 4
    for path in paths:
        flip(path, -1)
        with pytest.raises(UserError, match=f"{path} is damaged.*delete it"):
            toy_run.fit(tmp_path, toy_run.REGRESSION)
        flip(path, -1)
    shutil.rmtree(step)
    toy_run.fit(tmp_path, toy_run.REGRESSION)
    assert (tmp_path / "metrics.jsonl").read_text() == rows


def test_a_truncated_checkpoint_without_checksums_gets_a_short_message(tmp_path):
    folder = shutil.copytree(STORED / "killed", tmp_path / "run")
    for path in folder.glob("checkpoints/20/state/**/d/*"):
        os.truncate(path, 10)
    with pytest.raises(UserError, match=f"Restore {folder}/checkpoints/20 from a copy, or delete") as caught:
        toy_run.fit(folder, toy_run.REGRESSION)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 450 + len(str(folder))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_cache_disk_is_named_and_keeps_no_entry(cache):
    def build(path):
        path.symlink_to("/dev/full")
        path.write_text("features")

    with pytest.raises(UserError, match=f"Cannot write {cache}/latents/.*no space is left.*EC2_JAX_CACHE"):
        cached("latents", build, given="full")
    assert not any(path.is_symlink() for path in (cache / "latents").iterdir())


@pytest.mark.parametrize(
    "name, key, value, message",
    [
        *(
            ("model/model.json", key, 10**9, key.partition(".")[2])
            for key in (
                *("model.latent_dim", "model.vocab_size", "model.message_length", "model.clip_frames"),
                *("model.visible_frames", "model.cropped_frames", "backbone.grid", "backbone.image_size"),
            )
        ),
        ("model/model.json", "model.frame_rate", 1e-9, "history would hold"),
        ("policy.json", "card.fps", 1e12, "history would hold"),
        ("policy.json", "card.head.chunk", 10**9, "head.chunk"),
        ("policy.json", "card.head.chunk", 0, "shared"),
        ("policy.json", "card.head.hidden", [10**9], "do not fit their settings"),
        ("policy.json", "card.action_size", 10**8, "do not fit their settings"),
    ],
)
def test_a_manifest_cannot_claim_unbounded_memory(shared, name, key, value, message):
    edit(shared / name, key, value)
    with pytest.raises(UserError, match=message):
        first_action(shared)


@pytest.mark.parametrize("name", ["policy.json", "head.safetensors"])
def test_a_huge_file_is_refused_unread(tmp_path, name):
    folder = shutil.copytree(STORED / "policy", tmp_path / "policy")
    os.truncate(folder / name, 2**29)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=name):
            ec2_jax.load_policy(folder)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_refused_reset_ends_the_last_episode():
    policy = ec2_jax.load_policy(STORED / "policy")
    policy.reset(text="press the button")
    policy.act(*OBSERVATION)
    with pytest.raises(UserError, match="must be a sentence"):
        policy.reset(text=" ")
    with pytest.raises(UserError, match="before act"):
        policy.act(*OBSERVATION)


def test_models_are_downloaded_at_their_commits(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", asked := mock.Mock(return_value="file"))
    for repository in hub.MODEL_COMMITS:
        hub.download(repository, "model.safetensors")
        assert re.fullmatch("[0-9a-f]{40}", asked.call_args.kwargs["revision"])


@pytest.mark.parametrize("name, revision", [("lab/pinned", None), ("lab/pinned@v2.1", "v2.1")])
def test_a_datasets_revision_is_resolved_once(tmp_path, monkeypatch, name, revision):
    snapshot = layouts.lerobot(tmp_path / "snapshots" / ("c0ffee" + "0" * 34), "v3.0")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", asked := mock.Mock(return_value=snapshot))
    monkeypatch.chdir(tmp_path)
    assert len(ec2_jax.open_dataset(name)) == len(ec2_jax.open_dataset(name)) == 3
    assert [(*call.args, call.kwargs["revision"]) for call in asked.call_args_list] == [
        ("lab/pinned", revision),
        ("lab/pinned", snapshot.name),
    ]
