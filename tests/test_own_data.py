"""Users' data through `prepare`, `pretrain` and `few_shot`, to a policy in a control loop."""

import dataclasses
import pathlib
import re
import shlex
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

import ec2_jax
from ec2_jax import cli
from ec2_jax.data import converting, rlds
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.tokenizer import named_tokenizer
from ec2_jax.storage import files
from tests import layouts
from tests.support import ROOT, TINY, moving_square, read_results, run_here
from tests.test_data import numbered_clips

HOSTILE = "<script>alert(1)</script> =1+1 <|endoftext|>"


def test_prepare_keeps_the_episodes_says_what_it_found_and_leaves_the_source_alone(tmp_path, capsys):
    source = layouts.video_folder(
        tmp_path / "my videos", 3, f"file_name,text\ntake0.mp4,{HOSTILE}\ntake1.mp4,\n"
    )
    (source / "take1.csv").write_text("action\n" + "0.25\n" * 6)
    before = files.digest_folder(source), sorted(source.rglob("*"))
    results = run_here("prepare", tmp_path / "run", "--source", source, "--config.image_size=32")
    assert (files.digest_folder(source), sorted(source.rglob("*"))) == before
    assert results["summary"] == {
        "episodes": 2,
        "frames": 12,
        "with_sentence": 1,
        "with_actions": 1,
        "one_frame": 0,
        "skipped": 1,
    }
    assert re.search(
        r"folder of videos, 2 episodes.*Skipped 1.*take2\.mp4", capsys.readouterr().err, re.DOTALL
    )

    first, second = ec2_jax.open_dataset(tmp_path / "run/dataset")
    assert (first.instructions, first.actions, second.actions.tolist()) == ([HOSTILE], None, [[0.25]] * 6)
    layouts.assert_like(second.frames, layouts.frames(1, shape=(32, 32)))
    report = (tmp_path / "run/report.html").read_text()
    assert report.count("data:image/png") == 2
    assert "<script>" not in report and "&lt;script&gt;alert(1)&lt;/script&gt; =1+1" in report
    with pytest.raises(SystemExit, match="only ever read"):
        run_here("prepare", source / "run", "--source", source)
    assert not (source / "run").exists()


def test_an_interrupted_prepare_shows_no_dataset_and_resumes_to_the_same_one(tmp_path, monkeypatch):
    monkeypatch.setattr(rlds, "SHARD_EPISODES", 2)
    source, encode, read = layouts.robomimic(tmp_path / "lift.hdf5", count=7), converting.encoded, []
    run_here("prepare", tmp_path / "unbroken", "--source", source, "--config.workers=1")

    def failing(episode, size):
        if episode.id.endswith("5"):
            raise OSError("No space left on device")
        return encode(episode, size)

    monkeypatch.setattr(converting, "encoded", failing)
    with pytest.raises(SystemExit, match="No space"):
        run_here("prepare", tmp_path / "run", "--source", source)
    assert not (tmp_path / "run/dataset").exists()
    assert not list((tmp_path / "run").rglob("dataset_info.json"))
    monkeypatch.setattr(
        converting, "encoded", lambda episode, size: read.append(episode.id[-1]) or encode(episode, size)
    )
    run_here("prepare", tmp_path / "run", "--source", source)
    assert sorted(read) == ["4", "5", "6"]
    assert files.digest_folder(tmp_path / "run/dataset") == files.digest_folder(tmp_path / "unbroken/dataset")

    steps = list(
        tfds.builder_from_directory(tmp_path / "run/dataset").as_data_source(split="train")[6]["steps"]
    )
    assert np.array_equal([step["observation"]["image_1"] for step in steps], layouts.frames(6, camera=1))


def test_a_mended_source_is_read_afresh_in_the_same_work_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(rlds, "SHARD_EPISODES", 1)
    source = layouts.video_folder(tmp_path / "data", 3)
    (source / "take2.csv").write_text("action\n1\n")
    with pytest.raises(SystemExit, match="6 frames, but there are 1 rows"):
        run_here("prepare", tmp_path / "run", "--source", source)
    (source / "take2.csv").unlink()
    (source / "take0.mp4").unlink()
    run_here("prepare", tmp_path / "run", "--source", source)
    assert [each.id for each in ec2_jax.open_dataset(tmp_path / "run/dataset")] == ["take1.mp4", "take2.mp4"]


@pytest.mark.parametrize("weights, share", [((), 0.25), ((3, 1), 0.75)])
def test_datasets_are_mixed_by_weight(weights, share):
    clips = [dataclasses.replace(clip, dataset=int(clip.index >= 10)) for clip in numbered_clips([5] * 40)]
    sampler = ClipSampler(clips, np.zeros((200, 1)), named_tokenizer("bytes"), TINY, weights)
    firsts = np.array([sampler.sample(np.random.default_rng(step), 4).content < 10 for step in range(1000)])
    assert (firsts.all(1) == firsts.any(1)).all()
    assert firsts.mean() == pytest.approx(share, abs=0.04)


@pytest.mark.slow
def test_simulated_demonstrations_come_back_from_lerobot_and_their_policy_rolls_out(demo, tmp_path):
    run_here("prepare", tmp_path / "out", "--config.record=demonstrations", "--config.lerobot=true")
    for ours, back in zip(
        *(ec2_jax.open_dataset(tmp_path / "out" / name) for name in ("dataset", "lerobot")), strict=True
    ):
        assert (back.fps, back.instructions) == (80, ["open the drawer"])
        assert np.array_equal(back.actions, ours.actions) and np.array_equal(back.proprio, ours.proprio)
        assert np.array_equal(back.frames, ours.frames)
    run_here("few_shot", tmp_path / "fit", "--model", demo / "model", "--data", tmp_path / "out/lerobot")
    with pytest.warns(UserWarning, match="fitted with"):
        result = ec2_jax.evaluate(
            ec2_jax.load_policy(tmp_path / "fit/policy"), "drawer-open", 2, text="open the drawer"
        )
    assert (result.setup.camera, result.setup.image_size) == ("left", 32)


@pytest.mark.slow
def test_a_policy_needs_neither_state_nor_a_frame_rate(demo, tmp_path):
    options = ["--source", layouts.rlds(tmp_path / "data", "tfrecord"), "--config.reader.state=none"]
    run_here("prepare", tmp_path / "prepared", *options, "--config.reader.cameras=image")
    summary = run_here(
        "few_shot", tmp_path / "fit", "--model", demo / "model", "--data", tmp_path / "prepared/dataset"
    )["summary"]
    assert "held_out_error_policy" in summary and "held_out_error_proprio" not in summary
    policy = ec2_jax.load_policy(tmp_path / "fit/policy")
    policy.reset(text=HOSTILE)
    assert (policy.card.fps, policy.act(layouts.frames(0)[0]).shape) == (None, (7,))


def robot_folders():
    """Videos of sliding squares, and demonstrations whose first action only the wrist camera gives away."""
    rows = ["file_name,text"]
    for index in range(30):
        layouts.write_video(pathlib.Path(f"videos/{index}.mp4"), moving_square(index).frames, fps=10)
        rows.append(f"{index}.mp4,{'slide it' * (index % 2)}")
    pathlib.Path("videos/metadata.csv").write_text("\n".join(rows))

    rows = ["file_name,wrist_file_name,text"]
    for index in range(10):
        level = np.random.default_rng(index).uniform(0, 1, 4).repeat(4)
        wrist = np.broadcast_to(np.uint8(255 * level)[:, None, None, None], (16, 48, 64, 3)).copy()
        scene = moving_square(100 + index % 2, 16, (48, 64)).frames
        scene[0, -8:, -8:] = 25 * index
        for name, film in ((f"{index:03}", scene), (f"{index:03}-wrist", wrist)):
            layouts.write_video(pathlib.Path(f"demos/{name}.mp4"), film, fps=10)
        steps = "".join(f"{500 + 100 * value},7,{time}\n" for time, value in enumerate(level))
        pathlib.Path(f"demos/{index:03}.csv").write_text("action_0,action_1,state_0\n" + steps)
        rows.append(f"{index:03}.mp4,{index:03}-wrist.mp4,put the cup on the plate")
    pathlib.Path("demos/metadata.csv").write_text("\n".join(rows))


class Robot:
    def __init__(self):
        self.sent = []

    def observe(self):
        return (
            moving_square(100, 1, (48, 64)).frame(0),
            np.full((48, 64, 3), 200, np.uint8),
            [len(self.sent) % 16],
        )

    def send(self, action):
        self.sent.append(action)


@pytest.mark.slow
def test_the_how_to_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    robot_folders()
    page = (ROOT / "docs/own-robot.md").read_text()
    small = {
        "prepare": ["--config.image_size=32"],
        "few_shot": [
            *("--config.policy.chunk=1", "--config.demonstrations.count=10"),
            # As recipes.md advises where the frames change other than by the robot.
            *("--config.policy.frame_scale=0.5", "--config.policy.view_noise=0.3"),
        ],
    }
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines():
        _, command, *arguments = shlex.split(line)
        cli.main([command, "--config", f"{command}:smoke", *arguments, *small.get(command, ())])
    shutil.rmtree("demos")
    scope = {"robot": Robot()}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), scope)

    policy, sent = scope["policy"], np.array(scope["robot"].sent)
    assert sent[:, 0].mean() == pytest.approx(500 + 100 * 200 / 255, abs=10)
    assert (sent[:, 1] == 7).all()
    assert (policy.card.fps, policy.card.chunk, policy.card.demonstrations) == (10, 1, 10)
    assert policy.card.cameras == {"video": (48, 64, 3), "wrist": (48, 64, 3)}
    errors = read_results(tmp_path / "runs/cup")["summary"]
    assert errors["held_out_error_policy"] < min(
        errors["held_out_error_proprio"] / 3, errors["held_out_error_repeat"]
    )
    assert errors["held_out_error_wrong_camera"] > 2 * errors["held_out_error_policy"]
    # Its state is a clock, which no action moves.
    assert errors["held_out_uses_camera"] == 1 and "held_out_path_error_policy" not in errors

    scene, wrist, state = Robot().observe()
    for arguments, message in [
        ((scene, state), "looks through video, wrist"),
        (({"video": scene, "wrist": wrist[:32]}, state), r"wrist has shape \[32, 64, 3\]"),
        (({"video": scene, "wrist": wrist}, [np.nan]), "must be finite"),
    ]:
        with pytest.raises(ec2_jax.UserError, match=message):
            policy.act(*arguments)
