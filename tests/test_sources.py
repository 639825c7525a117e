"""`open_dataset` on LeRobot, RLDS, LOReL, robomimic and LIBERO data."""

import json
import pickle

import h5py
import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
import pytest

from ec2_jax import UserError, open_dataset
from tests import layouts
from tests.layouts import SENTENCES, assert_like, frames, table


@pytest.mark.parametrize(
    "version, count, options",
    [
        ("v2.1", 3, {}),
        ("v2.1", 3, {"kind": "image"}),
        ("v3.0", 50, {}),
        ("v3.0", 4, {"codec": "libsvtav1"}),
        ("v3.0", 3, {"kind": "image"}),
    ],
)
def test_each_lerobot_episode_has_its_own_frames_from_first_to_last(tmp_path, version, count, options):
    episodes = open_dataset(layouts.lerobot(tmp_path, version, count, **options))
    assert len(episodes) == count
    for number, episode in enumerate(episodes):
        assert episode.cameras == ["observation.images.front", "observation.images.wrist"]
        assert (episode.fps, episode.instructions) == (30, [SENTENCES[number % 2]])
        assert_like(episode.frames, frames(number))
        assert_like(episode.view("observation.images.wrist").frames, frames(number, camera=1))
        assert np.array_equal(episode.actions, table(number, 3))
        assert np.array_equal(episode.proprio, table(number, 1))


def test_an_offset_past_the_end_of_a_video_is_an_error_naming_the_file(tmp_path):
    path = layouts.lerobot(tmp_path, "v3.0") / "meta/episodes/chunk-000/file-000.parquet"
    index = pq.read_table(path).to_pydict()
    index["videos/observation.images.front/from_timestamp"][2] += 1 / 30
    layouts.write_parquet(path, index)
    with pytest.raises(UserError, match=r"episode 2: .*front/chunk-000/file-000\.mp4 has no frame at 0\.600"):
        _ = open_dataset(tmp_path)[2].frames


def test_lerobots_metadata_must_name_files_that_are_there_and_inside(tmp_path):
    folder = layouts.lerobot(tmp_path / "data", "v2.1")
    next(folder.glob("videos/*/*front/episode_000001.mp4")).unlink()
    with pytest.raises(UserError, match=r"episodes\.jsonl, row 2, names .*episode_000001\.mp4.* is missing"):
        open_dataset(folder)
    assert len(open_dataset(folder, cameras="wrist")) == 3
    info = json.loads((folder / "meta/info.json").read_text())
    (folder / "meta/info.json").write_text(json.dumps(info | {"video_path": "../secret.mp4"}))
    layouts.write_video(tmp_path / "secret.mp4", frames(0))
    with pytest.raises(UserError, match="which is outside"):
        open_dataset(folder)


def test_a_hub_id_is_downloaded_but_a_mistyped_path_is_never_sent(tmp_path, monkeypatch):
    snapshot, asked = layouts.lerobot(tmp_path / "snapshots/abc", "v3.0"), []
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([each for each in snapshot.rglob("*") if each.is_file()]):
        path.symlink_to(path.rename(tmp_path / f"blobs/{number}"))
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or snapshot
    )
    monkeypatch.chdir(tmp_path)
    assert_like(open_dataset("lab/cubes")[2].frames, frames(2))
    with pytest.raises(UserError, match="does not exist"):
        open_dataset("blobs/cubes")
    assert asked == ["lab/cubes"]


@pytest.mark.parametrize(
    "setting, listed", [("cameras", "images.wrist"), ("action", "observation.state"), ("instruction", "task")]
)
def test_a_wrong_key_lists_those_present(tmp_path, setting, listed):
    with pytest.raises(UserError, match=f"no key 'nope' for reader.{setting}. Choose from: .*{listed}"):
        open_dataset(layouts.lerobot(tmp_path, "v3.0", kind="image"), **{setting: "nope"})


@pytest.mark.parametrize(
    "file_format, style", [("tfrecord", "bridge"), ("array_record", "rt1"), ("tfrecord", "table")]
)
def test_rlds(tmp_path, file_format, style):
    episodes = open_dataset(layouts.rlds(tmp_path, file_format, style))
    assert len(episodes) == 3
    for number, episode in enumerate(episodes):
        assert (episode.fps, episode.instructions) == (None, [SENTENCES[number % 2]])
        assert_like(episode.frames, frames(number))
        assert np.array_equal(episode.view("observation/hand_image").frames, frames(number, camera=1))
        assert np.array_equal(episode.actions, table(number, 7))
        assert np.array_equal(episode.proprio, table(number, 2))
    assert open_dataset(tmp_path / "1.0.0", fps=5)[0].fps == 5


def test_a_truncated_tfrecord_is_named(tmp_path):
    shard = next(layouts.rlds(tmp_path, "tfrecord").glob("*/*-00000-*"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(UserError, match="00000-of-00002 is truncated before the end of record 1"):
        open_dataset(tmp_path)[1]


def test_lorel_keeps_bananas_and_microwaves_and_its_float_frames_equal_their_twins(tmp_path):
    labels = (
        "Episode Number,Text Description\n0,do nothing\n1,pick up the banana \n2,\n3,open the microwave\n"
    )
    episodes = open_dataset(layouts.lorel(tmp_path, labels, 4))
    assert [each.instructions for each in episodes] == [["pick up the banana"], ["open the microwave"]]
    assert list(episodes.skipped) == ["episode 0", "episode 2"]
    assert np.array_equal(episodes[1].frames, frames(3))
    assert np.array_equal(episodes[1].actions, table(3, 5))
    assert len(open_dataset(tmp_path / "data.hdf5", keep_idle=True)) == 4


def test_lorels_real_robot_has_four_cameras_and_two_annotations(tmp_path):
    labels = ",Text Description 1,Text Description 2\n0,open it,pull it\n1,push,wave the arm\n2,nan,shut it\n"
    episodes = open_dataset(layouts.lorel(tmp_path, labels, 3, cameras=4))
    assert [each.instructions for each in episodes] == [["open it", "pull it"], ["shut it"]]
    for number, camera in enumerate(episodes[1].cameras):
        assert np.array_equal(episodes[1].view(camera).frames, frames(2, camera=number))
    assert number == 3


@pytest.mark.parametrize(
    "rows, message",
    [
        ("0,a\n1,b\n", r"labels\.csv has 2 labels, ending at row 3, .* 3 episodes"),
        ("0,a\n2,b\n1,c\n", "row 4 has episode 1 after 2"),
    ],
)
def test_lorel_labels_that_do_not_match_the_episodes(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        open_dataset(layouts.lorel(tmp_path, "Episode Number,Text Description\n" + rows, 3))


def test_robomimic_is_in_numeric_order_and_its_state_is_the_robots_alone(tmp_path):
    episodes = open_dataset(layouts.robomimic(tmp_path / "lift.hdf5", count=11))
    assert [each.id for each in episodes] == [f"lift.hdf5/demo_{number}" for number in range(11)]
    assert (episodes[10].fps, episodes[10].instructions, len(episodes[10].cameras)) == (20, [], 2)
    assert np.array_equal(episodes[10].frames, frames(10))
    assert np.array_equal(episodes[10].proprio, np.hstack([table(10, width) for width in (3, 4, 2)]))
    (valid,) = open_dataset(tmp_path / "lift.hdf5", split="valid", sentence="lift the cube")
    assert (valid.id, valid.instructions) == ("lift.hdf5/demo_1", ["lift the cube"])


def test_libero_is_upright_and_unmirrored_and_each_frame_precedes_its_action(tmp_path):
    for name in ("a", "b"):
        layouts.robomimic(tmp_path / f"{name}.hdf5", libero=True)
    episodes = open_dataset(tmp_path)
    assert (len(episodes), episodes[4].instructions) == (6, [SENTENCES[0]])
    assert np.array_equal(episodes[4].frames, frames(1)[:-1])
    assert np.array_equal(episodes[4].actions, table(1, 7)[1:])
    assert np.array_equal(episodes[4].proprio[:, :6], table(1, 6)[:-1])


def test_regenerated_libero_is_upright_and_whole_and_its_name_is_its_sentence(tmp_path):
    widths = {"obs/ee_states": 6, "obs/gripper_states": 2, "obs/ee_pos": 3, "robot_states": 9, "actions": 7}
    demo = {key: table(0, width) for key, width in widths.items()} | {"obs/agentview_rgb": frames(0)[:, ::-1]}
    path = tmp_path / "LIVING_ROOM_SCENE2_put_the_soup_in_the_basket_demo.hdf5"
    (episode,) = open_dataset(layouts.write_hdf5(path, {f"data/demo_0/{k}": v for k, v in demo.items()}))
    assert (episode.instructions, episode.fps) == (["put the soup in the basket"], 20)
    assert np.array_equal(episode.frames, frames(0))
    assert np.array_equal(episode.actions, table(0, 7))
    assert np.array_equal(episode.proprio, np.hstack([table(0, 6), table(0, 2)]))


def test_a_mask_that_names_a_deleted_demonstration_and_isaac_labs_rate(tmp_path):
    with h5py.File(layouts.robomimic(tmp_path / "a.hdf5"), "r+") as file:
        file["mask/train"] = np.array([b"demo_0", b"demo_7"])
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 4}})
    episodes = open_dataset(tmp_path, split="train")
    assert [(each.id, each.fps) for each in episodes] == [("a.hdf5/demo_0", 25)]
    assert list(episodes.skipped) == [f"a.hdf5/demo_{number}" for number in (1, 2, 7)]


def test_hdf5_cannot_reach_into_another_file(tmp_path):
    other = layouts.robomimic(tmp_path / "other.hdf5")
    with h5py.File(tmp_path / "link.hdf5", "w") as file:
        file["data"] = h5py.ExternalLink(str(other), "data")
    with pytest.raises(UserError, match="in another file"):
        open_dataset(tmp_path / "link.hdf5")


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    (tmp_path / "demos.pickle").write_bytes(pickle.dumps(Trap()))
    for path in (tmp_path, tmp_path / "demos.pickle"):
        with pytest.raises(UserError, match="Pickles and archives are never opened"):
            open_dataset(path)
    assert not (tmp_path / "opened").exists()
