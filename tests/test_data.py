import dataclasses
import json

import av
import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st

import ec2_jax
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.features import Clip, Features, fit_whitening, read_features, write_features
from ec2_jax.data.rlds import write_dataset
from ec2_jax.data.tokenizer import named_tokenizer
from ec2_jax.data.video import as_frame, spanning_frames
from ec2_jax.errors import UserError
from tests.support import TINY, moving_square


def test_a_dataset_reads_back_whole_in_order_and_opens_in_tfds(tmp_path):
    rng = np.random.default_rng(0)
    written = [
        moving_square(
            index,
            length,
            shape=(32, 32 + index),
            actions=rng.normal(size=(length, 3)).astype(np.float32),
            proprio=rng.normal(size=(length, 1)).astype(np.float32),
            instructions=["ouvre le tiroir, s'il te plaît", "=1+1"][: index % 3],
        )
        for index, length in enumerate([5, 1, 9, 2] * 3)
    ]
    write_dataset(tmp_path / "data", written)
    read = ec2_jax.open_dataset(tmp_path / "data")
    assert [episode.id for episode in read[-2:]] == ["square-10", "square-11"]
    for before, after in zip(written, read, strict=True):
        for name in ("id", "fps", "instructions", "frames", "actions", "proprio"):
            assert np.array_equal(getattr(after, name), getattr(before, name))

    steps = list(tfds.builder_from_directory(tmp_path / "data").as_data_source(split="train")[2]["steps"])
    assert np.array_equal([step["observation"]["image"] for step in steps], written[2].frames)
    assert np.array_equal([step["action"] for step in steps], written[2].actions)
    assert [step["is_last"] for step in steps] == [False] * 8 + [True]


def test_what_is_not_a_whole_dataset_is_named(tmp_path):
    with pytest.raises(UserError, match="is not a dataset that ec2_jax reads"):
        ec2_jax.open_dataset(tmp_path)
    folder = tmp_path / "data"
    write_dataset(folder, map(moving_square, range(3)))
    (shard,) = folder.glob("*array_record*")
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"Cannot read .*data"):
        ec2_jax.open_dataset(folder)[2]
    (folder / "ec2_jax.json").write_text(json.dumps({"format": "ec2_jax.dataset", "version": 99}))
    with pytest.raises(UserError, match=r"version 99\. Upgrade"):
        ec2_jax.open_dataset(folder)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_frames_equal_their_uint8_twins(dtype):
    frame = np.tile(np.arange(256, dtype=np.uint8)[:, None, None], (1, 2, 3))
    assert np.array_equal(as_frame((frame / 255).astype(dtype)), frame)


@pytest.mark.parametrize(
    "frame, message",
    [
        (np.full((4, 4, 3), 200.0), "floats in 0-1"),
        (np.zeros((3, 4, 4)), "RGB"),
        (np.full((4, 4, 3), np.nan), "NaN"),
    ],
)
def test_ambiguous_frames_are_refused(frame, message):
    with pytest.raises(UserError, match=message):
        as_frame(frame)


@pytest.mark.parametrize("codec, turns", [("libx264", 0), ("libx264", -1), ("libx264", 2), ("libsvtav1", 0)])
def test_video_files_give_upright_rgb_frames_from_first_to_last(tmp_path, codec, turns):
    upright = np.zeros((15, 96, 64, 3), np.uint8)
    upright[:, :32, :32, 0] = 250
    upright[..., 2] = 16 * np.arange(15)[:, None, None]
    stored, path = np.rot90(upright, -turns, (1, 2)), tmp_path / "take: 1.mp4"
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(codec, 30, height=stored.shape[1], width=stored.shape[2])
        stream.set_display_rotation(90 * turns)
        for frame in stored:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), format="rgb24")))
        container.mux(stream.encode())
    errors = np.abs(np.array(spanning_frames(str(path), 8), int) - upright[::2])
    assert errors.mean((1, 2, 3)).max() < 4


def test_unusable_videos_are_named(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    for name in ("notes.mp4", "missing.mp4"):
        with pytest.raises(UserError, match=f"Cannot read .*{name}"):
            spanning_frames(tmp_path / name, 8)
    with pytest.raises(UserError, match="shows no motion"):
        spanning_frames(np.zeros((1, 8, 8, 3), np.uint8), 8)


def test_features_keep_each_episodes_own_rows_and_the_split_follows_the_content(tmp_path):
    episodes = [moving_square(index, length=1 + index % 13) for index in range(60)]
    renamed = [dataclasses.replace(each, id="other", instructions=[]) for each in episodes[::-1]]
    for name, source in (("a", episodes), ("b", renamed)):
        write_features(tmp_path / name, source, lambda frames: (np.mean(frames, (1, 3)), None))
    a, b = read_features(tmp_path / "a"), read_features(tmp_path / "b")
    for episode, clip in zip(episodes, a.clips, strict=True):
        np.testing.assert_allclose(a.rows[clip.rows], episode.frames.mean((1, 3)), rtol=1e-6)
    held_out = [clip.held_out for clip in a.clips]
    assert held_out == [clip.held_out for clip in b.clips[::-1]]
    assert 3 <= sum(held_out) <= 18


def numbered_clips(lengths, fps=10.0):
    firsts = np.cumsum(lengths) - lengths
    return [
        Clip(
            i,
            str(i),
            int(first),
            int(length),
            fps,
            i,
            ["abc"[: 1 + i % 3]] * (i % 4),
            f"task {i % 5}",
            "lr"[i % 2],
        )
        for i, (first, length) in enumerate(zip(firsts, lengths, strict=True))
    ]


def test_whitening_is_fitted_on_the_given_clips_and_survives_constant_features():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(600, 3)) @ rng.normal(size=(3, 3)), np.full(600, 7)].astype(np.float32)
    rows[500:] += 100
    whitening = fit_whitening(Features("", numbered_clips([100] * 6)[:5], rows), size=6)
    latents = whitening(rows[:500])
    np.testing.assert_allclose(latents.T @ latents / 500, np.diag([1, 1, 1, 0, 0, 0]), atol=1e-3)


@given(st.integers(0, 999), st.sampled_from([10.0, 30.0]))
def test_batches_stay_inside_their_clips(seed, fps):
    rng = np.random.default_rng(seed)
    clips = numbered_clips(rng.integers(4, 40, 80), fps)
    latents = np.array([(clip.index, time) for clip in clips for time in range(clip.length)], np.float32)
    batch = ClipSampler(clips, latents, named_tokenizer("bytes"), TINY).sample(rng, 32)

    assert len(set(batch.content)) == 32
    assert len({clips[index].camera for index in batch.content}) == 1
    for index, spanning, window, valid, start, tokens in zip(
        batch.content, batch.clips, *batch[2:-1], strict=True
    ):
        clip = clips[index]
        assert set(spanning[:, 0]) == set(window[:, 0]) == {index}
        assert (np.diff(spanning[:, 1]) >= 0).all()
        assert spanning[-1, 1] - spanning[0, 1] >= clip.length // 2 - 1
        assert (np.diff(window[valid, 1]) == fps / 10).all()
        assert valid[start - 1 : start + 1].all()
        assert bytes(tokens[tokens >= 0].tolist()).decode() == next(iter(clip.instructions), "")


def test_half_the_crops_are_suffixes():
    sampler = ClipSampler(numbered_clips([20] * 4), np.zeros((80, 1)), named_tokenizer("bytes"), TINY)
    starts = sampler.gather(np.random.default_rng(0), np.zeros(4000, int)).crop_starts
    assert set(starts) == {1, 2, 3, 4}
    assert (starts == 4).mean() == pytest.approx(0.5, abs=0.03)
