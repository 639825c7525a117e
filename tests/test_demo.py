"""The smoke demo, and the Python interface on what it leaves."""

import base64
import io
import json
import re
import shutil

import av
import numpy as np
import pytest

import ec2_jax
from ec2_jax.analysis.report import render_report
from ec2_jax.analysis.sections import rollout_card
from ec2_jax.cli import load_config
from ec2_jax.config import DemonstrationConfig
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.rlds import write_dataset
from ec2_jax.data.video import encode_mp4
from ec2_jax.envs import recording
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin
from ec2_jax.evaluation.records import Scored
from ec2_jax.evaluation.scoring import MismatchWarning
from ec2_jax.imitation.selection import Lessons
from ec2_jax.stages.comparison import comparison_outcome, comparison_settings
from ec2_jax.training.metrics import read_metrics
from tests.support import read_results, run_command, run_here, run_python

SENTENCE = "open the drawer"


@pytest.fixture
def policy(demo):
    return ec2_jax.load_policy(demo / "policies/drawer-open/text")


@pytest.fixture(scope="module")
def episode():
    return recording.demonstrations("drawer-open", DemonstrationConfig(count=2, image_size=32), 0, 0)[0]


def modified_times(*folders):
    return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("[!.]*")}


def other_videos(frames):
    """The smoke model's four tokens may not tell any one of these from the original."""
    return frames[::-1], frames[:10], frames[-10:], frames[:40][::-1]


@pytest.mark.slow
def test_the_demo_learns_and_records_how(demo):
    results = read_results(demo)
    summary = results["summary"]
    assert summary["accuracy_reversed"] > 0.9
    assert summary["completion_emergent"] < summary["completion_interpolate"]
    assert summary["completion_natural"] < summary["completion_repeat"]
    for modality in ("text", "video"):
        (record,) = results["evaluations"][modality]
        assert summary[f"success_{modality}"] == np.mean([each["success"] for each in record["episodes"]])
        assert (record["rule"], record["engine"], record["seed"], record["mismatches"]) == (
            "any",
            "mujoco",
            0,
            [],
        )
    assert summary["success_text"] + summary["success_video"] > 0
    assert results["versions"]["mujoco"] == "3.17.0"
    assert len(results["faucet_evaluations"]) == 8


def test_the_two_sides_of_the_comparison_differ_only_in_the_videos(demo):
    names, results = ("with-videos", "without-videos"), read_results(demo)
    one, other = (ec2_jax.load_policy(demo / "policies" / name) for name in names)
    assert one.card == other.card
    assert one.card.demonstrations == 2 and one.card.head.keypoints
    rows = [read_metrics(demo / "fits" / name)[-1] for name in names]
    assert [row["step"] for row in rows] == [results["config"]["comparison"]["fitting_steps"]] * 2
    assert rows[0]["loss"] != rows[1]["loss"]
    assert [(demo / "fits" / name / "labellers").exists() for name in names] == [True, False]

    played = []
    for side, (record,) in results["comparison_evaluations"].items():
        assert results["summary"][f"success_{side}"] == record["success_rate"]
        played.append([(record["seed"], each["start"], each["instruction"]) for each in record["episodes"]])
    assert played[0] == played[1]


def test_each_side_of_the_comparison_keeps_its_own_scores_and_films(demo):
    (record,) = read_results(demo)["comparison_evaluations"]["with_videos"]

    def scored(film, *solved):
        episodes = [record["episodes"][0] | {"success": each} for each in solved]
        own = record | {"episodes": episodes}
        return [Scored(own, [rollout_card(own, index, film) for index in range(2)])]

    results = {
        "without_videos": scored(b"without", False, False, True, False),
        "with_videos": scored(b"with", True, True, False, False),
    }
    outcome = comparison_outcome(Lessons(None, [], []), results)
    assert outcome.summary == {"success_with_videos": 0.5, "success_without_videos": 0.25}
    page = render_report("demo", outcome.sections)
    assert "only with the videos: 2. Only without them: 1." in page
    shown = [
        [
            (base64.b64decode(film), title, int(episode))
            for film, title, episode in re.findall(r'base64,(.*?)".*?<b>(.*?)</b>.*?episode (\d)', pair, re.S)
        ]
        for pair in page.split('class="pair"')[1:]
    ]
    assert shown == [[(b"with", "With videos", n), (b"without", "Without videos", n)] for n in range(2)]


@pytest.mark.parametrize(
    "changes",
    [
        {"tasks": "kitchen-light", "demonstrations.count": "25"},
        {"demonstrations.starts_from": "hammer", "evaluate_every": "100"},
        {"evaluation.engine": "mjx"},
        {"videos.count": "5", "videos.none_for": "drawer-open", "videos.labeller": "none"},
    ],
)
def test_the_settings_of_the_demos_other_policies_leave_the_comparison_alone(changes):
    changed, usual = (comparison_settings(load_config("demo", "demo", each)) for each in (changes, {}))
    assert changed == usual


def test_a_task_that_is_chosen_for_the_comparison_gets_videos():
    config = comparison_settings(load_config("demo", "demo", {"comparison.tasks": "reach"}))
    assert set(config.tasks) - set(config.videos.none_for) == {"reach"}
    with pytest.raises(ec2_jax.UserError, match="comparison mixes two suites"):
        load_config("demo", "demo", {"comparison.tasks": "kitchen-light"})


def test_the_report_needs_no_other_file_and_its_films_play(demo):
    sources = re.findall(r'(?:src|href)="([^"]*)"', (demo / "report.html").read_text())
    assert all(source.startswith("data:") for source in sources)
    films = [base64.b64decode(source.split(",")[1]) for source in sources if "video/mp4" in source]
    assert len(films) > 6
    assert all(len(list(av.open(io.BytesIO(film)).decode(video=0))) > 2 for film in films)


@pytest.mark.slow
def test_a_second_run_writes_nothing(demo, cache):
    before = modified_times(demo, cache)
    done = run_command("demo", "--config", "demo:smoke", "--workdir", demo, "--config.workers=1")
    assert modified_times(demo, cache) == before
    assert "success_text" in done.stdout
    assert "any step" in done.stdout


@pytest.mark.slow
def test_a_lost_policy_is_made_again_the_same_and_nothing_else_is(demo, cache, tmp_path):
    copy = shutil.copytree(demo, tmp_path / "moved")
    shutil.rmtree(copy / "policies/faucet")
    kept = cache, copy / "model", copy / "evaluations", copy / "policies/drawer-open"
    before = modified_times(*kept)
    assert run_here("demo", copy)["summary"] == read_results(demo)["summary"]
    assert modified_times(*kept) == before
    head = "policies/faucet/head.safetensors"
    assert (copy / head).read_bytes() == (demo / head).read_bytes()


def test_fitting_leaves_the_model_and_the_backbone_frozen(demo):
    for name in ("model.safetensors", "backbone.safetensors"):
        copies = list((demo / "policies").rglob(name))
        assert len(copies) == 6
        assert {path.read_bytes() for path in copies} == {(demo / "model" / name).read_bytes()}


def test_a_model_speaks(demo, episode):
    model = ec2_jax.load_model(demo / "model")
    message = model.speak(episode.frames)
    assert message.shape == (4,)
    assert message.dtype.kind == "i"
    assert np.array_equal(model.speak(episode.frames / 255), message)
    assert len({tuple(model.speak(video)) for video in other_videos(episode.frames)} - {tuple(message)}) > 0


@pytest.mark.slow
def test_a_moved_policy_acts_offline_with_no_simulator_and_no_cache(demo, policy, tmp_path):
    shutil.copytree(demo / "policies/drawer-open/text", tmp_path / "policy")
    script = f"""
import sys; sys.modules.update(mujoco=None, metaworld=None)
import ec2_jax, numpy
policy = ec2_jax.load_policy("policy")
policy.reset(text={SENTENCE!r})
print(policy.act(numpy.zeros((32, 32, 3), "uint8"), [0, 0.6, 0.2, 1]).tolist())
"""
    done = run_python("-c", script, cwd=tmp_path, EC2_JAX_CACHE="none", HF_HOME="none")
    policy.reset(text=SENTENCE)
    assert json.loads(done.stdout) == policy.act(np.zeros((32, 32, 3)), [0, 0.6, 0.2, 1]).tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_control_loop_does_what_the_batched_evaluation_does_in_any_batch(policy):
    options = {"episodes": 5, "seed": 1, "horizon": 120, "films": 5}
    results = [
        ec2_jax.evaluate(policy, "drawer-open", **options, workers=n, batch_size=7 // n) for n in (1, 2)
    ]
    assert results[0].episodes == results[1].episodes
    for one, other in zip(results[0].episodes, results[1].episodes, strict=True):
        assert np.array_equal(one.frames, other.frames)

    simulation = begin(Setup("drawer-open", "left", 32), Start(Purpose.EVALUATION, 1, 4))
    policy.reset(text=SENTENCE)
    for _ in range(32):
        simulation.step(policy.act(simulation.render(), simulation.proprio))
    assert np.abs(simulation.render().astype(int) - results[0].episodes[4].frames[4]).mean() < 0.1


def sliding_bar(row, direction):
    """Its first half is the same in both directions."""
    frames = np.full((16, 32, 32, 3), 40, np.uint8)
    for time, frame in enumerate(frames):
        left = 12 + direction * 3 * max(0, time - 7) // 2
        frame[8 + row : 24 + row, left : left + 8] = 250
    return frames


@pytest.mark.slow
def test_an_unseen_video_decides_the_action_as_frames_and_as_a_file(demo, tmp_path):
    shown = [
        Episode(
            f"{task} {row}",
            10.0,
            list(map(encode_png, sliding_bar(row, way))),
            [task],
            np.full((16, 1), way, np.float32),
        )
        for row in (0, 1, 3)
        for task, way in (("go right", 1), ("go left", -1))
    ]
    write_dataset(tmp_path / "data", shown)
    options = "--model", demo / "model", "--data", tmp_path / "data", "--config.instruction=video"
    run_here("few_shot", tmp_path / "run", *options)
    policy = ec2_jax.load_policy(tmp_path / "run/policy")
    for direction in (1, -1):
        (path := tmp_path / "instruction.mp4").write_bytes(encode_mp4(sliding_bar(2, direction), 10))
        for video in (sliding_bar(2, direction), path):
            policy.reset(video=video)
            assert policy.act(shown[0].frame(0)) == pytest.approx([direction], abs=0.2)


def test_reset_forgets_the_episode_and_takes_a_file_as_it_takes_frames(demo, episode, tmp_path):
    policy = ec2_jax.load_policy(demo / "policies/drawer-open/video")
    path = tmp_path / "instruction.mp4"
    path.write_bytes(encode_mp4(list(episode.frames), 30))
    decoded = [frame.to_ndarray(format="rgb24") for frame in av.open(path).decode(video=0)]

    def actions(video):
        policy.reset(video=video)
        return np.array([policy.act(episode.frame(t), episode.proprio[t]) for t in range(21)])

    # Before the message too, since its four tokens are the same for many videos.
    assert np.array_equal(*(policy.batched.instruction(None, video) for video in (path, decoded)))
    assert np.array_equal(actions(path), actions(decoded))
    assert np.abs(actions(path) - episode.actions[:21]).mean() < 0.25


def test_misuse_of_a_policy_is_named(policy):
    image, proprio = np.zeros((32, 32, 3), np.uint8), np.zeros(4)
    mistakes = {
        "before act": lambda: policy.act(image, proprio),
        "either text or video": policy.reset,
        "fitted on text instructions": lambda: policy.reset(video=[image, image]),
        r"\[64, 64, 3\], but the policy was fitted on \[32, 32, 3\]": lambda: (
            policy.reset(SENTENCE),
            policy.act(np.zeros((64, 64, 3)), proprio),
        ),
        "proprio has shape": lambda: policy.act(image, np.zeros(39)),
        "must be finite": lambda: policy.act(image, proprio + np.nan),
        "fitted on drawer-open, not on hammer": lambda: ec2_jax.evaluate(policy, "hammer"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ec2_jax.UserError, match=message):
            mistake()


@pytest.mark.parametrize(
    "options, version, message",
    [
        ({"camera": "top"}, "3.17.0", "camera left, but is scored with top"),
        ({"image_size": 48}, "3.17.0", "image size"),
        ({"task": "hammer", "text": SENTENCE}, "3.17.0", "task drawer-open, but is scored with hammer"),
        ({}, "3.3.0", "mujoco version 3.3.0, but is scored with 3.17.0"),
    ],
)
def test_a_mismatch_is_named_before_the_score_and_kept_with_it(policy, options, version, message):
    policy.card.simulator["mujoco"] = version
    with pytest.warns(MismatchWarning, match=message):
        result = ec2_jax.evaluate(policy, **{"task": "drawer-open", "episodes": 1, "horizon": 8, **options})
    assert [message in mismatch for mismatch in result.mismatches] == [True]


def test_the_evaluate_command_repeats_the_demos_own_evaluation(demo, tmp_path):
    results = run_here("evaluate", tmp_path, "--policy", demo / "policies/faucet-video")
    expected = [each for each in read_results(demo)["faucet_evaluations"] if each["modality"] == "video"]
    expected = [each for each in expected if each.pop("modality") and each.pop("told") == each["task"]]
    assert results["evaluations"] == expected
    assert results["summary"]["success_rate"] == read_results(demo)["summary"]["faucet_video"]


@pytest.mark.parametrize(
    "name", ["policy.json", "head.safetensors", "model/model.safetensors", "model/backbone.safetensors"]
)
def test_a_truncated_policy_names_the_file(demo, tmp_path, name):
    copy = shutil.copytree(demo / "policies/faucet", tmp_path / "policy")
    (copy / name).write_bytes((copy / name).read_bytes()[:100])
    with pytest.raises(ec2_jax.UserError, match=name):
        ec2_jax.load_policy(copy)
