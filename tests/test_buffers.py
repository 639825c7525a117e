"""`open_dataset` on Diffusion Policy's replay buffers and on ALOHA's files."""

import io
import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from PIL import Image

from ec2_jax import UserError, open_dataset
from tests import layouts
from tests.layouts import assert_like, frames, table
from tests.support import run_here

LENGTHS = [6, 3, 5]


def numbers(width):
    return lambda episode, length: table(episode, width, length)


PUSHT = {"img": lambda *which: np.float32(frames(*which)), "action": numbers(2), "state": numbers(5)}


@pytest.mark.parametrize("zarr_format, zipped", [(2, ""), (3, ""), (2, "contents"), (3, "folder")])
def test_pushts_state_is_the_agents_position_and_not_the_blocks_pose(tmp_path, zarr_format, zipped):
    path = layouts.replay_buffer(tmp_path / "pusht.zarr", PUSHT, LENGTHS, zarr_format)
    if zipped:
        path = shutil.make_archive(path, "zip", *([path] if zipped == "contents" else [tmp_path, path.name]))
    episodes = open_dataset(path)
    for (number, length), episode in zip(enumerate(LENGTHS), episodes, strict=True):
        assert np.array_equal(episode.frames, frames(number, length))
        assert np.array_equal(episode.actions, table(number, 2, length))
        assert np.array_equal(episode.proprio, table(number, 5, length)[:, :2])
    assert (episode.fps, episodes.skipped) == (10, {})
    assert {"State: state[0:2].", "Unused: state[2:5]."} <= set(episodes.describe())
    assert np.array_equal(open_dataset(path, state="state")[0].proprio, table(0, 5))


def test_a_wide_state_needs_a_choice_which_the_command_line_can_give(tmp_path):
    columns = PUSHT | {"state": numbers(9), "img": lambda *which: frames(*which).transpose(0, 3, 1, 2) / 255}
    path = layouts.replay_buffer(tmp_path / "data/a.zarr", columns, LENGTHS)
    with pytest.raises(UserError, match=r"state of 9 values.*Set reader\.state"):
        open_dataset(path)
    options = ["--config.reader.state=state[0:2],state[-1]", "--config.reader.exclude=0,2"]
    results = run_here("prepare", tmp_path / "run", "--source", path.parent, *options)
    assert results["keys"]["state"] == ["state[0:2]", "state[-1:]"]
    (episode,) = open_dataset(tmp_path / "run/dataset")
    assert np.array_equal(episode.proprio, table(1, 9, 3)[:, [0, 1, 8]])
    assert np.array_equal(episode.frames, frames(1, 3))


def test_prepare_names_a_camera_that_was_off(tmp_path, capsys):
    columns = PUSHT | {"wrist": lambda episode, length: frames(episode, length) * (episode != 1)}
    source = layouts.replay_buffer(tmp_path / "a.zarr", columns, LENGTHS)
    run_here("prepare", tmp_path / "run", "--source", source)
    printed = capsys.readouterr().err
    assert "wrist shows one unchanging image in these episodes: 1." in printed and "img shows" not in printed


def test_a_real_robots_frames_come_from_its_videos_at_the_rate_of_its_steps(tmp_path):
    columns = {"action": numbers(6), "robot_eef_pose": numbers(6)}
    columns["timestamp"] = lambda episode, length: 1.7e9 + 100 * episode + np.arange(length) / 10
    path = layouts.replay_buffer(tmp_path / "replay_buffer.zarr", columns, [5, 6, 20])
    for number in range(3):
        for camera in range(2):
            layouts.write_video(tmp_path / f"videos/{number}/{camera}.mp4", frames(number, 15, camera))
    for episodes in (open_dataset(tmp_path), open_dataset(path)):
        assert (episodes[0].fps, episodes[0].cameras, len(episodes.skipped)) == (10, ["camera_0"], 3)
        for number in range(2):  # The second's last step came after its camera stopped.
            assert_like(episodes[number].frames, frames(number, 15)[::3])
            assert np.array_equal(episodes[number].proprio, table(number, 6, 5))
    with pytest.raises(UserError, match=r"2/0\.mp4 covers only 5 of .* 20 steps.*reader\.exclude=2"):
        episodes[2]
    assert_like(open_dataset(path, cameras="camera_1")[0].frames, frames(0, 15, 1)[::3])


def test_ends_that_disagree_with_the_arrays_and_a_lost_chunk(tmp_path):
    path = layouts.replay_buffer(tmp_path / "a.zarr", PUSHT, LENGTHS)
    ends = zarr.open_array(path / "meta/episode_ends", mode="r+")
    ends[:] = [6, 6, 9]
    episodes = open_dataset(path)
    assert [each.id for each in episodes] == ["0", "2"]
    assert {"episode 1", "action[9:]"} <= set(episodes.skipped)
    ends[:] = [6, 9, 15]
    with pytest.raises(UserError, match="episode 2 ends at step 15, but img has only 14"):
        open_dataset(path)[2]
    (path / "data/img/1.0.0.0").unlink()
    with pytest.raises(UserError, match=r"episode 0: .* lacks a chunk of img"):
        _ = open_dataset(path)[0].frames
    ends[:] = LENGTHS
    with pytest.raises(UserError, match="running total"):
        open_dataset(path)


@pytest.mark.parametrize("codec", ["pickle", "imagecodecs_jpegxl"])
def test_a_pickle_is_no_codec_and_an_unknown_one_is_named(tmp_path, codec):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    folder = layouts.replay_buffer(tmp_path / "a.zarr", PUSHT, LENGTHS) / "data/img"
    description = json.loads((folder / ".zarray").read_text())
    (folder / ".zarray").write_text(json.dumps(description | {"compressor": {"id": codec}}))
    (folder / "0.0.0.0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match=f"Cannot read data/img of .*{codec}"):
        _ = open_dataset(tmp_path / "a.zarr")[0].frames
    assert not (tmp_path / "opened").exists()


def padded_jpegs(film):
    """As OpenCV encodes RGB frames, which it takes for BGR."""
    rows = np.zeros((len(film), 4000), np.uint8)
    for row, frame in zip(rows, film, strict=True):
        Image.fromarray(frame[..., ::-1]).save(content := io.BytesIO(), "jpeg", quality=95)
        row[: content.tell()] = content.getbuffer()
    return rows


@pytest.mark.parametrize("mobile", [False, True])
def test_aloha(tmp_path, mobile):
    cameras = ["cam_high", "cam_left_wrist", "cam_low"]
    for number in (0, 2, 10):
        content = {"action": table(number, 14), "observations/qpos": table(number + 1, 14)}
        content |= {"observations/qvel": table(0, 14), "observations/images/cam_depth": frames(0)}
        for camera, name in enumerate(cameras):
            film = frames(number, camera=camera)
            content[f"observations/images/{name}"] = padded_jpegs(film) if mobile else film
        if mobile:
            content |= {"base_action": table(number, 2), "compress_len": table(0, 6, 3)}
        layouts.write_hdf5(tmp_path / f"episode_{number}.hdf5", content, sim=False, compress=mobile)
    layouts.write_video(tmp_path / "episode_0_video.mp4", frames(0))

    episodes = open_dataset(tmp_path)
    assert list(episodes.skipped) == ["episode_0_video.mp4"]
    for number, episode in zip((0, 2, 10), episodes, strict=True):
        assert episode.cameras == [f"observations/images/{name}" for name in cameras[:2]]
        assert_like(episode.frames, frames(number))
        assert np.array_equal(episode.actions, np.hstack([table(number, 14), table(number, 2)][: 1 + mobile]))
        assert np.array_equal(episode.proprio, table(number + 1, 14))
    assert open_dataset(tmp_path / "episode_2.hdf5", fps=50)[0].fps == 50


def test_labels_beside_hdf5_files_are_not_lost_unseen(tmp_path):
    content = {"action": table(0, 2), "observations/images/top": frames(0)}
    layouts.write_hdf5(tmp_path / "episode_0.hdf5", content)
    (tmp_path / "metadata.csv").write_text("file_name,text\nepisode_0.hdf5,lift it\n")
    with pytest.raises(UserError, match=r"metadata\.csv seems to hold labels.*reader\.sentence"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, sentence="lift it")[0].instructions == ["lift it"]
    layouts.write_hdf5(tmp_path / "episode_0.hdf5", content | {"language_raw": ["raise it"]}, fps=30)
    assert (open_dataset(tmp_path)[0].instructions, open_dataset(tmp_path)[0].fps) == (["raise it"], 30)
