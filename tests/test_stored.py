"""Files that released versions wrote. They must open for ever: add to them, never rewrite them."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ec2_jax
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import from_dict
from ec2_jax.storage import files
from ec2_jax.training.metrics import read_metrics
from tests import toy_run
from tests.support import read_results, run_here

VERSION_1 = Path(__file__).parent / "data" / "version1"


def test_a_stored_dataset_model_and_policy_give_what_they_gave():
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    (episode,) = ec2_jax.open_dataset(VERSION_1 / "prepared/dataset")
    assert (episode.task, episode.fps, episode.instructions[0]) == ("coffee-button", 80, expected["sentence"])
    assert episode.frames.sum() == expected["pixel_sum"]
    assert (
        ec2_jax.load_model(VERSION_1 / "policy/model").speak(episode.frames).tolist() == expected["message"]
    )
    policy = ec2_jax.load_policy(VERSION_1 / "policy")
    policy.reset(text=expected["sentence"])
    actions = [policy.act(episode.frame(step), episode.proprio[step]) for step in range(20)]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-3)


@pytest.mark.parametrize("version, modality", [(2, "text"), (3, "video"), (4, "text")])
def test_a_later_versions_policy_acts_as_it_did(version, modality):
    """Each has two tasks, an adapted model and a layout. Its actions are for version 1's episode."""
    folder = VERSION_1.with_name(f"version{version}")
    assert json.loads((folder / "policy/policy.json").read_text())["version"] == version
    (episode,) = ec2_jax.open_dataset(VERSION_1 / "prepared/dataset")
    policy = ec2_jax.load_policy(folder / "policy")
    assert ("landmarks" if version < 4 else "tracker") in policy.batched.variables
    assert not policy.card.head.match_sentences
    policy.reset(**{modality: episode.instructions[0] if modality == "text" else episode.frames})
    actions = [policy.act(episode.frame(step), episode.proprio[step]) for step in range(20)]
    np.testing.assert_allclose(
        actions, json.loads((folder / "expected.json").read_text())["actions"], atol=1e-3
    )


def test_a_stored_driver_takes_the_path_that_it_took():
    expected = json.loads((VERSION_1 / "journey.json").read_text())
    journey = ec2_jax.load_driver(VERSION_1 / "driver").drive(expected["sentence"])
    np.testing.assert_allclose(journey.path, expected["path"], atol=1e-2)


def reopened(folder, version, settings):
    path = folder / "config.json"
    path.write_text(json.dumps({"format": "ec2_jax.config", "version": version, "config": settings}))
    return from_dict(FewShotConfig, files.read_json(path, "config")["config"])


def test_settings_that_came_later_are_filled_in_as_they_then_were(tmp_path):
    head = ec2_jax.load_policy(VERSION_1 / "policy").card.head
    assert (head.chunk, head.layout_scale, head.components, head.blend, head.drift) == (8, 0, 0, 0, 0)
    config = reopened(tmp_path, 1, {"policy": {"chunk": 3}})
    assert (config.adapt, config.policy.chunk, config.policy.view_noise) == (False, 3, 0)
    config = reopened(tmp_path, 2, {"adapt": True, "policy": {"view_noise": 2}})
    assert (config.adapt, config.policy.view_noise, config.policy.most_choices) == (True, 2, 0)
    assert head.most_choices == 0
    config = reopened(tmp_path, 3, {"policy": {}})
    assert (config.adapt, config.policy.most_choices) == (True, 32)
    assert reopened(tmp_path, 6, {"policy": {}, "aligned_game_weight": 0.1}) == FewShotConfig()
    config = reopened(tmp_path, 5, {"policy": {}})
    assert (config.policy.track, config.policy.match_sentences) == (True, False)


def test_a_run_that_imitated_all_its_videos_still_does(tmp_path):
    for count, enough in (9, 0), (0, 5):
        config = reopened(tmp_path, 7, {"policy": {}, "videos": {"labeller": "state", "count": count}})
        assert config.videos.enough_demonstrations == enough


def test_a_stored_work_directory_is_still_finished(tmp_path):
    copy = shutil.copytree(VERSION_1 / "prepared", tmp_path / "prepared")
    settings = ["record=demonstrations", "tasks=coffee-button", "demonstrations.count=1"]
    results = run_here("prepare", copy, *(f"--config.{setting}" for setting in settings))
    assert results == read_results(VERSION_1 / "prepared")


def test_a_stored_checkpoint_resumes(tmp_path):
    resumed = shutil.copytree(VERSION_1 / "killed", tmp_path / "resumed")
    module, sample, config = toy_run.REGRESSION
    counted = mock.Mock(wraps=sample)
    toy_run.fit(resumed, (module, counted, config))
    assert counted.call_count == 1 + 20  # One batch for the shapes, then the second half.
    toy_run.fit(tmp_path / "unbroken", toy_run.REGRESSION)
    assert read_metrics(resumed)[-1] == pytest.approx(read_metrics(tmp_path / "unbroken")[-1], rel=1e-4)
