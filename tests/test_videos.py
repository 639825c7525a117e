"""Videos without actions, from a user's dataset or a recording to a policy."""

import dataclasses
import logging
import re

import numpy as np
import pytest

import ec2_jax
from ec2_jax import mt50
from ec2_jax.analysis.motion import Narrated, lexicon
from ec2_jax.backbones.features import features_of, features_of_some
from ec2_jax.config import DemonstrationConfig, ImitationConfig, PolicyConfig, VideoConfig
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.envs import recording
from ec2_jax.heads.imitation import Examples, Inputs, chunks_at
from ec2_jax.imitation import encoding, fitting
from ec2_jax.imitation.labelling import label
from ec2_jax.imitation.recipes import Amounts, head_for
from ec2_jax.imitation.resting import speed_gains
from ec2_jax.imitation.sampling import ExampleSampler
from ec2_jax.imitation.selection import Choice, select_lessons
from ec2_jax.policy.sight import Eye
from ec2_jax.sweeps.scores import Group
from ec2_jax.sweeps.tables import build_tables
from ec2_jax.training.metrics import read_metrics
from tests.support import NO_PROMPT, ROOT, assert_same_trees, run_here

MODEL = ROOT / "tests/data/version1/policy/model"
FLOOR = np.random.default_rng(0).integers(0, 120, (8, 8, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def wander(index, sentence="wander", length=40, floor=FLOOR):
    """A white square, whose action is its speed."""
    rng = np.random.default_rng(index)
    places = 13 + 12 * np.sin(
        rng.uniform(0.1, 0.3, 2) * np.arange(length + 1)[:, None] + rng.uniform(0, 7, 2)
    )
    cover = (3.5 - np.abs(np.arange(32) - places[:-1, :, None] - 2.5)).clip(0, 1)
    frames = floor + (255 - floor) * (cover[:, 0, :, None] * cover[:, 1, None])[..., None]
    images = [encode_png(frame) for frame in frames.astype(np.uint8)]
    actions, proprio = np.float32(np.diff(places, axis=0)), np.float32(places[:-1])
    return Episode(f"wander-{index}", 20.0, images, [sentence] * bool(sentence), actions, proprio)


def filmed(episode, every=1, **changes):
    images, fps = episode.images[::every], episode.fps / every
    return dataclasses.replace(
        episode, **{"images": images, "fps": fps, "actions": None, "proprio": None} | changes
    )


def lessons_of(folder, *groups, **choice):
    folder.mkdir(exist_ok=True)
    for number, episodes in enumerate(groups):
        write_dataset(folder / str(number), episodes)
    sources = [Dataset(folder / str(number)) for number in range(len(groups))]
    head = PolicyConfig(match_sentences=False)
    return select_lessons(
        sources, ec2_jax.load_model(MODEL), head, "text", Choice(10, (), ["data"], **choice)
    )


@pytest.mark.slow
def test_videos_at_half_the_rate_get_their_true_states_and_actions(tmp_path):
    hidden = [wander(index) for index in (20, 21)]
    lessons = lessons_of(tmp_path, list(map(wander, range(8))), [filmed(each, 2) for each in hidden])
    videos = VideoConfig()
    videos = dataclasses.replace(
        videos,
        reading=dataclasses.replace(videos.reading, steps=400, batch_size=8),
        dynamics=dataclasses.replace(videos.dynamics, steps=400),
    )
    shown, unlabelled = ([each.demonstration for each in some] for some in (lessons.chosen, lessons.videos))
    plain, spoken = (
        label(
            ImitationConfig(videos=dataclasses.replace(videos, labeller=name)),
            tmp_path / "fit",
            shown,
            unlabelled,
        )
        for name in ("state", "language")
    )
    assert plain[0].messages is None and len(np.unique(spoken[0].messages, axis=0)) > 10
    assert read_metrics(tmp_path / "fit/messages")[-1]["game_accuracy"] > 0.15  # Chance is 1 in 38 moments.
    for video, truth in zip(plain + spoken, 2 * hidden, strict=True):
        assert np.abs(video.proprio - truth.proprio[::2]).mean() < 0.15 * truth.proprio.std()
        assert np.abs(video.actions - truth.actions).mean() < 0.3 * truth.actions.std()
        assert np.abs(video.actions).max() <= max(np.abs(each.actions).max() for each in shown)


def test_a_video_s_own_state_never_reaches_training(tmp_path, monkeypatch):
    given = []

    def stop(config, folder, demonstrations, videos):
        given.append([(each.proprio, each.actions, each.features) for each in videos])
        raise StopIteration

    monkeypatch.setattr(fitting, "label", stop)
    for name, proprio in (("bare", None), ("stated", wander(5).proprio)):
        lessons = lessons_of(tmp_path / name, [wander(0)], [filmed(wander(5), proprio=proprio)])
        with pytest.raises(StopIteration):
            fitting.fit_head(ImitationConfig(), ec2_jax.load_model(MODEL), tmp_path, lessons)
    assert_same_trees(*given)
    assert given[0][0][0].size == given[0][0][1].size == 0


@pytest.mark.slow
def test_recorded_videos_are_further_episodes_with_frames_alone():
    config = DemonstrationConfig(count=2, image_size=32)
    first, second = recording.demonstrations("drawer-open", config, 0, 1)
    (video,) = recording.videos("drawer-open", config, 0, 1, range(1, 2))
    assert (video.actions, video.proprio, video.fps) == (None, None, 20)
    assert np.array_equal(video.frames, second.frames[::4]) and (video.frame(0) != first.frame(0)).any()


def test_videos_that_cannot_be_labelled_are_left_out_and_named(tmp_path, caplog):
    wide = [encode_png(np.hstack([frame, frame])) for frame in wander(4).frames]
    unusable = {
        "another scene": filmed(wander(1, floor=np.full_like(FLOOR, 200))),
        "no sentence": filmed(wander(2, sentence="")),
        "under 2 frames a second": filmed(wander(3), 20),
        "another shape": filmed(wander(4), images=wide),
        ", wrist, and the demonstrations have": filmed(wander(7), other_cameras={"wrist": wander(7).images}),
    }
    usable = [filmed(wander(5), 2), filmed(wander(6, "roam"), fps=30.0)]
    with caplog.at_level(logging.WARNING, "ec2_jax"):
        lessons = lessons_of(tmp_path, [wander(0)], *([each] for each in (*unusable.values(), *usable)))
    for fault, episode in unusable.items():
        assert any(fault in line and episode.id in line for line in caplog.messages)
    assert lessons.tasks == ["wander", "roam"] and lessons.card.head.task_keypoints
    slow, fast = (each.demonstration for each in lessons.videos)
    assert slow.stride == fast.stride == 2
    assert np.array_equal(list(fast.films[0]()), usable[1].frames[::3])

    without = lessons_of(tmp_path / "without", [wander(0)], usable, videos=False)
    assert not without.videos and not without.card.head.keypoints


@pytest.mark.parametrize(
    "tasks, demonstrations, videos, keypoints",
    [(1, 10, 40, 0), (5, 50, 100, 0), (5, 5, 100, 16), (50, 500, 500, 16), (1, 20, 186, 32), (50, 50, 0, 0)],
)
def test_a_head_learns_keypoints_where_the_tracker_would_not_serve(tasks, demonstrations, videos, keypoints):
    head = head_for(PolicyConfig(), (), 10, Amounts(tasks, demonstrations, videos, 9000))
    assert (head.keypoints, bool(head.layout_scale)) == (keypoints, not keypoints)


@pytest.mark.parametrize(
    "demonstrations, others, enough, imitated",
    [
        (5, 0, 5, []),
        (4, 0, 5, ["wander"]),
        (5, 0, 0, ["wander"]),
        (10, 1, 5, ["roam"]),  # A task with no demonstration needs its videos.
        (5, 1, 5, ["wander", "roam"]),  # Too few for tracking in two tasks, so the head learns keypoints.
    ],
)
def test_a_tracking_head_leaves_out_the_videos_of_a_task_with_enough_demonstrations(
    tmp_path, demonstrations, others, enough, imitated
):
    shown = [wander(index, length=4) for index in range(demonstrations)]
    routine = np.float32([[0, 1], [1, 1], [2, 0], [1, -1]])
    shown = [dataclasses.replace(each, actions=routine + each.actions / 9) for each in shown]
    videos = [filmed(wander(20, length=4)), *[filmed(wander(21, "roam", length=4))] * others]
    lessons = lessons_of(tmp_path, shown, videos, enough=enough)
    assert [each.demonstration.task for each in lessons.videos] == imitated
    assert bool(lessons.card.head.keypoints) == (len(imitated) == 2)


def test_demonstrations_with_no_routine_keep_their_videos(tmp_path):
    assert lessons_of(tmp_path, list(map(wander, range(6))), [filmed(wander(20))], enough=5).videos


def test_ample_demonstrations_keep_the_tracker_only_for_a_routine():
    heads = (head_for(PolicyConfig(), (), 10, Amounts(1, 200, 0, 9000, routine)) for routine in (True, False))
    assert [(head.keypoints, bool(head.layout_scale)) for head in heads] == [(32, True), (32, False)]


def test_a_slip_is_undone_by_the_chunk_whatever_the_stride():
    episodes = []
    for index, stride in enumerate((1, 2, 2)):
        shown, steps = wander(index), np.arange(0, 40, stride)
        nothing = np.zeros((len(steps), 1, 0), np.float32)
        inputs = Inputs(
            nothing[:, 0], nothing, np.zeros((len(steps), 1), int), shown.proprio[steps], nothing[:, 0]
        )
        episodes.append(Examples(inputs, *chunks_at(5 * shown.actions, steps, 4)))
    speeds = speed_gains(episodes, (1, 2, 2))
    np.testing.assert_allclose(speeds, 5, rtol=0.05)

    def ends(slip):
        head = PolicyConfig(chunk=4, slip=slip, blend=0, drift=0)
        batch = ExampleSampler(episodes, NO_PROMPT, ["wander"] * 3, head, speeds).sample(
            np.random.default_rng(0), 200
        )
        return batch.inputs.proprio, batch.inputs.proprio + batch.actions.sum(1) / 5

    starts, finishes = np.abs(np.subtract(ends(0.2), ends(0))).mean((1, 2))
    assert finishes < 0.2 * starts


@pytest.mark.slow
def test_without_a_state_the_actions_are_read_straight_from_the_frames(tmp_path):
    stateless = [dataclasses.replace(wander(index), proprio=None) for index in range(8)]
    lessons = lessons_of(tmp_path, stateless, [filmed(wander(20))])
    videos = VideoConfig(reading=dataclasses.replace(VideoConfig().reading, steps=300, batch_size=4))
    shown, unlabelled = ([each.demonstration for each in some] for some in (lessons.chosen, lessons.videos))
    (video,) = label(ImitationConfig(videos=videos), tmp_path / "fit", shown, unlabelled)
    assert video.proprio.shape == (40, 0)
    assert np.abs(video.actions - wander(20).actions).mean() < 0.5 * wander(20).actions.std()


@pytest.mark.slow
def test_few_shot_learns_a_task_that_has_only_videos_and_analyze_shows_its_language(tmp_path):
    write_dataset(tmp_path / "shown", list(map(wander, range(3))))
    write_dataset(tmp_path / "filmed", [filmed(wander(index, "roam"), 2) for index in (4, 5)])
    data = "--data", tmp_path / "shown", "--data", tmp_path / "filmed"
    quick = (
        "--config.fitting.steps=30",
        "--config.videos.reading.steps=50",
        "--config.videos.dynamics.steps=50",
    )
    run_here("few_shot", tmp_path / "run", "--model", MODEL, *data, *quick, preset="motion_gpt")
    policy, chunks = ec2_jax.load_policy(tmp_path / "run/policy"), []
    assert list(policy.batched.instructions) == ["wander", "roam"]
    for sentence in ("wander", "roam"):
        policy.reset(text=sentence)
        chunks.append(policy.infer(wander(9).frame(0), wander(9).proprio[0]))
    assert not np.array_equal(*chunks)
    losses = [row["message_loss"] for row in read_metrics(tmp_path / "run")]
    assert losses[-1] < losses[0]

    given = "--model", MODEL, "--few-shot", tmp_path / "run"
    run_here("analyze", tmp_path / "analysis", *given)
    assert (tmp_path / "analysis/report.html").read_text().count("<video") > 8
    with pytest.raises(SystemExit, match="was made from another data"):
        run_here("analyze", tmp_path / "other", *given, *data[:2])
    with pytest.raises(SystemExit, match="holds no finished few_shot run"):
        run_here("analyze", tmp_path / "other", *given[:3], tmp_path / "analysis")


def test_a_symbol_is_shown_with_the_action_and_the_clips_that_go_with_it():
    rng = np.random.default_rng(0)
    actions = rng.standard_normal((2, 200, 2))
    messages = np.stack([8 * (actions[..., 1] < 0), rng.integers(9, size=(2, 200))], axis=-1)
    videos = [
        Narrated(task, lambda: np.zeros((200, 32, 32, 3), np.uint8), said, done)
        for task, said, done in zip(("<b>", "roam"), messages, actions, strict=True)
    ]
    shown = lexicon(videos, ("x", "y"))
    np.testing.assert_allclose(shown.details["motion_correlations"], [[0, -0.8], [0, 0]], atol=0.12)
    low = shown.sections[0].cards[0]
    assert low.title == "Symbol 0 at level 0" and re.search(r"y = 0\.[78]", low.lines[1])
    assert set(low.lines[2].split(", ")) == {"<b>", "roam"}


def test_features_and_grids_are_encoded_once_and_stay_on_disk(tmp_path, monkeypatch):
    groups = [wander(0)], [filmed(wander(5, "roam")), filmed(wander(6), 2)]
    first = lessons_of(tmp_path / "first", *groups)
    monkeypatch.setattr(encoding, "Eye", None)
    again = lessons_of(tmp_path / "again", *groups)
    model = ec2_jax.load_model(MODEL)
    for one, other in zip(first.taught, again.taught, strict=True):
        shown = other.demonstration
        sight = Eye(model.backbone, None, again.channels)(list(shown.films[0]()))
        assert_same_trees((sight.features, sight.grid), (shown.features, shown.grids[:, 0]))
        assert not shown.grids.flags.writeable and one.clip == other.clip


def test_only_the_frames_that_are_imitated_get_grids(tmp_path, monkeypatch):
    counts, see = [], Eye.__call__
    monkeypatch.setattr(Eye, "__call__", lambda eye, frames: counts.append(len(frames)) or see(eye, frames))
    lessons_of(tmp_path, [wander(70)], [filmed(wander(71, "roam", length=60), fps=60.0)])
    assert counts == [40, 20]


def test_a_few_of_a_datasets_episodes_are_encoded_alone_and_come_out_the_same(tmp_path):
    write_dataset(tmp_path / "data", [wander(index, length=3 + index % 3) for index in range(80, 88)])
    dataset, backbone = Dataset(tmp_path / "data"), ec2_jax.load_model(MODEL).backbone
    entries = [encoding.Entry.of(dataset, number, "wander", dataset[number]) for number in (2, 7)]
    assert len(features_of_some(dataset, backbone, [2, 7])[0].clips) == 2
    alone = encoding.encoded(entries, backbone, None)
    whole = features_of(dataset, backbone)
    assert features_of_some(dataset, backbone, [2, 7])[0].name == whole.name
    for one, other in zip(alone, encoding.encoded(entries, backbone, None), strict=True):
        assert (one.clip.id, one.clip.content) == (other.clip.id, other.clip.content)
        np.testing.assert_array_equal(one.demonstration.features, other.demonstration.features)


def test_videos_for_a_tracking_head_take_their_frames_from_the_features_of_pre_training(tmp_path):
    video = filmed(wander(5), fps=30.0)
    (lesson,) = lessons_of(tmp_path, [wander(0)], [video]).videos
    frames = video.frames[np.rint(np.arange(0, 39.5, 1.5)).astype(int)]
    assert np.array_equal(list(lesson.demonstration.films[0]()), frames)
    assert_same_trees(lesson.demonstration.features, ec2_jax.load_model(MODEL).backbone(frames))


def test_mt50_is_reported_by_task_by_tier_and_apart():
    assert [len(each) for each in mt50.TIERS.values()] == [28, 11, 6, 5]
    assert len({*mt50.DEVELOPMENT, *mt50.HELD_OUT} & {*mt50.ALL}) == 20
    rates = np.isin(sorted(mt50.ALL), mt50.TIERS["Easy"])[:, None] * 1.0
    header, row = build_tables({Group("mt50", 1, "text", "ec2"): rates}, ["mt50"], "ec2")["mt50"].as_text()
    figures = dict(zip(header, row, strict=True))
    names = "All tasks", "Mean of the tiers", "Easy", "Hard", "Held-out ten"
    assert [figures[name] for name in names] == ["56.0", "25.0", "100.0", "0.0", "60.0"]
