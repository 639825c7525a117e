"""Datasets whose metadata disagrees with their files, as they get published and edited."""

import json
import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ec2_jax import UserError, open_dataset
from ec2_jax.data.rlds import write_dataset
from ec2_jax.data.sources.tfrecords import checksum
from tests import layouts
from tests.layouts import SENTENCES, assert_like, frames, table
from tests.support import moving_square

FRONT, WRIST = "observation.images.front", "observation.images.wrist"
INDEX, ROWS = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_table(path, changes):
    columns = pq.read_table(path).to_pydict() | changes
    layouts.write_parquet(path, {name: each for name, each in columns.items() if each is not None})


def edit_features(folder, changes):
    path = folder / "meta/info.json"
    edit_json(
        path,
        features=changes
        | {k: v for k, v in json.loads(path.read_text())["features"].items() if k not in changes},
    )


def assert_whole(episodes, numbers=(0, 1, 2)):
    for number, episode in zip(numbers, episodes, strict=True):
        assert (episode.id, episode.instructions) == (str(number), [SENTENCES[number % 2]])
        assert np.array_equal(episode.actions, table(number, 3))
        assert_like(episode.frames, frames(number))
        assert_like(episode.view(WRIST).frames, frames(number, camera=1))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {each: layouts.lerobot(tmp_path_factory.mktemp("lerobot"), each) for each in ("v2.1", "v3.0")}


@pytest.fixture
def v2(originals, tmp_path):
    return shutil.copytree(originals["v2.1"], tmp_path / "v2")


@pytest.fixture
def v3(originals, tmp_path):
    return shutil.copytree(originals["v3.0"], tmp_path / "v3")


def test_keys_that_only_info_json_has_are_skipped_and_so_is_depth(v2):
    video = {"dtype": "video", "shape": [64, 64, 3]}
    flagged = video | {"video_info": {"video.is_depth_map": True}}
    edit_features(
        v2,
        {"ghost": video, "top_depth": video, "range": flagged, "effort": {"dtype": "float32", "shape": [3]}},
    )
    for chunk in (v2 / "videos").iterdir():
        for name in ("top_depth", "range"):
            shutil.copytree(chunk / WRIST, chunk / name)
    episodes = open_dataset(v2)
    assert_whole(episodes)
    assert episodes[0].cameras == [FRONT, WRIST]
    assert {"ghost", "effort", "videos/chunk-000/range/episode_000000.mp4"} <= set(episodes.skipped)


def test_values_are_left_out_and_joined_by_their_names(v3):
    edit_features(
        v3, {"action": {"dtype": "float32", "shape": [3], "names": {"motors": ["x", "timestamp", "grip"]}}}
    )
    episodes = open_dataset(v3)
    assert np.array_equal(episodes[1].actions, table(1, 3)[:, [0, 2]])
    assert episodes.columns == {"actions": ["x", "grip"]}


@pytest.mark.parametrize("rate", [24, 37])
def test_rows_stamped_by_a_clock_keep_their_own_frames_and_give_the_rate(v2, v3, rate):
    stamps = np.arange(6) / rate
    for path in v2.glob("data/*/*"):
        edit_table(path, {"timestamp": stamps})
    edit_table(v3 / ROWS, {"timestamp": np.tile(stamps, 3)})
    edit_table(v3 / INDEX, {f"videos/{FRONT}/from_timestamp": [0, 0.15, 0.3]})
    for episodes in map(open_dataset, (v2, v3)):
        assert_whole(episodes)
        assert episodes[0].fps == rate


def test_videos_encoded_at_another_rate_still_give_each_row_its_frame(v2):
    for path in v2.glob(f"videos/*/{FRONT}/*"):
        layouts.write_video(path, frames(int(path.stem[-1])), fps=25)
    assert_whole(open_dataset(v2))


def test_rows_that_were_thinned_go_by_their_timestamps_if_those_fall_on_frames(v2):
    path = v2 / "data/chunk-000/0.parquet"
    pq.write_table(pq.read_table(path).take([1, 2, 5]), path)
    assert_like(open_dataset(v2)[0].frames, frames(0)[[1, 2, 5]])
    edit_table(path, {"timestamp": [0, 0.021, 0.05]})
    with pytest.raises(UserError, match=r"episode 0: .*cannot be paired.* set reader\.exclude=0$"):
        _ = open_dataset(v2)[0].frames
    assert_whole(open_dataset(v2, exclude=0), (1, 2))


def test_rows_are_found_in_another_file_than_the_index_names(v3):
    rows = pq.read_table(v3 / ROWS)
    pq.write_table(rows[:12], v3 / ROWS)
    pq.write_table(rows[12:], v3 / "data/chunk-000/file-001.parquet")
    assert_whole(open_dataset(v3))
    assert "file-001.parquet stands for episode 2" in " ".join(open_dataset(v3).describe())
    pq.write_table(rows[:14], v3 / ROWS)
    pq.write_table(rows[14:], v3 / "data/chunk-000/file-001.parquet")
    with pytest.raises(UserError, match="episode 2 has only some of its rows"):
        open_dataset(v3)[2]


def test_the_rows_settle_lengths_counts_and_order(v3):
    edit_table(v3 / INDEX, {"length": [7, 5, 9]})
    edit_json(v3 / "meta/info.json", total_episodes=40)
    edit_table(v3 / ROWS, {"frame_index": np.tile(np.arange(6), 3)})
    pq.write_table(pq.read_table(v3 / ROWS).take(np.random.default_rng(0).permutation(18)), v3 / ROWS)
    assert_whole(open_dataset(v3))


def test_two_episodes_at_one_time_in_a_video_are_refused(v3):
    edit_table(v3 / INDEX, {f"videos/{WRIST}/file_index": [0, 0, 0]})
    with pytest.raises(UserError, match=r"two episodes at the same time.*file_index"):
        _ = open_dataset(v3)[2].view(WRIST).frames


def test_version_3s_fields_in_version_2s_templates_and_renamed_folders(v2, v3):
    edit_json(v2 / "meta/info.json", data_path="data/chunk-{chunk_index:03d}/{episode_index}.parquet")
    assert_whole(open_dataset(v2))
    assert not open_dataset(v2).notes
    for folder in (v2, v3):
        (folder / "videos").rename(folder / "video")
        assert_whole(open_dataset(folder))
    edit_json(v2 / "meta/info.json", data_path="data/{take}.parquet")
    with pytest.raises(UserError, match="with these fields: episode_index"):
        open_dataset(v2)


def test_the_index_gives_the_sentence_of_rows_that_have_no_task(v2):
    for path in v2.glob("data/*/*"):
        edit_table(path, {"task_index": None, "episode_index": [9] * 6})
    rows = [{"episode_index": n, "length": 6, "tasks": [SENTENCES[n % 2]]} for n in range(3)]
    (v2 / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_whole(open_dataset(v2))


def test_a_column_of_labels_gives_the_steps_of_a_task(v2):
    edit_features(v2, {"step": {"dtype": "string", "shape": [1]}})
    edit_table(
        v2 / "data/chunk-000/0.parquet", {"step": ["Take it.", "Take it.", None, "", "Drop it.", "Drop it."]}
    )
    assert open_dataset(v2, instruction="step")[0].instructions == ["Take it, then Drop it."]


def test_an_episode_that_lost_some_files_is_refused_and_one_that_lost_all_is_skipped(v2):
    (v2 / "data/chunk-000/1.parquet").unlink()
    with pytest.raises(UserError, match=r"1\.parquet is missing.* reader\.exclude=1$"):
        open_dataset(v2)
    assert_whole(open_dataset(v2, exclude=[1]), (0, 2))
    for path in v2.glob("videos/*/*/episode_000001.mp4"):
        path.unlink()
    assert_whole(open_dataset(v2), (0, 2))
    assert "gone" in open_dataset(v2).skipped["episode 1"]
    with pytest.raises(UserError, match="has no episode 7"):
        open_dataset(v2, exclude=7)


def test_rows_that_a_short_index_would_lose_are_refused_until_the_count_agrees(v2):
    path = v2 / "meta/episodes.jsonl"
    path.write_text("\n".join(path.read_text().splitlines()[:2]))
    with pytest.raises(UserError, match=r"2\.parquet\. Restore .* set total_episodes to 2"):
        open_dataset(v2)
    edit_json(v2 / "meta/info.json", total_episodes=2)
    assert "does not list it" in open_dataset(v2).skipped["data/chunk-001/2.parquet"]


def test_a_clone_without_git_lfs_is_named(v2, v3):
    for folder, name in ((v2, f"videos/chunk-000/{FRONT}/episode_000001.mp4"), (v3, INDEX)):
        (folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
        with pytest.raises(UserError, match=f"{name} is a Git LFS pointer"):
            open_dataset(folder)


def test_the_hubs_links_may_lead_to_the_blobs_that_all_repositories_share(v3, tmp_path):
    repository, shared = tmp_path / "hub/datasets--lab--cubes", tmp_path / "hub/blobs/ab"
    for folder in (repository / "snapshots", repository / "blobs", shared):
        folder.mkdir(parents=True)
    snapshot = v3.rename(repository / "snapshots/abc")
    for number, path in enumerate([each for each in snapshot.rglob("*") if each.is_file()]):
        (link := repository / f"blobs/{number}").symlink_to(path.rename(shared / str(number)))
        path.symlink_to(link)
    assert_whole(open_dataset(snapshot))
    (snapshot / ROWS).resolve().rename(tmp_path / "hub/elsewhere")
    (snapshot / ROWS).unlink()
    (snapshot / ROWS).symlink_to(tmp_path / "hub/elsewhere")
    with pytest.raises(UserError, match="which is outside"):
        open_dataset(snapshot)


def test_a_huge_sentence_without_spaces_is_refused_before_it_is_copied_for_each_frame(v2):
    huge = "a" * 10**7 + " "
    (v2 / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": huge}))
    edit_features(v2, {"note": {"dtype": "string", "shape": [1]}})
    edit_table(v2 / "data/chunk-000/0.parquet", {"note": pa.DictionaryArray.from_arrays([0] * 6, [huge])})
    for key in ("task", "note"):
        episodes = open_dataset(v2, instruction=key)
        tracemalloc.start()
        with pytest.raises(UserError, match="episode 0 has a sentence of 10,000,000 characters"):
            episodes[0]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3 * len(huge)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_rlds_shards_settle_how_many_episodes_there_are(tmp_path, file_format):
    folder = layouts.rlds(tmp_path, file_format) / "1.0.0"
    edit_json(folder / "dataset_info.json", splits=[{"name": "train", "shardLengths": ["1", "5"]}])
    assert [each.actions[0, 0] for each in open_dataset(folder)] == [table(n, 7)[0, 0] for n in range(3)]
    edit_json(folder / "dataset_info.json", name="renamed")
    assert len(open_dataset(folder)) == 3
    edit_json(folder / "dataset_info.json", name="robot")
    (first := next(folder.glob("*-00000-*"))).unlink()
    episodes = open_dataset(folder)
    assert (len(episodes), episodes.skipped) == (1, {first.name: "the shard is missing"})


def test_a_flipped_bit_anywhere_in_a_tfrecord_is_refused(tmp_path):
    # CRC-32C's check value, 0xE3069283, under TensorFlow's mask.
    assert checksum(b"123456789") == (
        (0xE3069283 >> 15 | 0xE3069283 << 17) + 0xA282EAD8 & 2**32 - 1
    ).to_bytes(4, "little")
    shard = next(layouts.rlds_of(tmp_path, {"action": 2}).glob("*tfrecord*"))
    whole = shard.read_bytes()
    for place in (0, 7, 9, 12, len(whole) // 2, len(whole) - 5, len(whole) - 1):
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(UserError, match=f"{shard.name} is damaged: record 0"):
            open_dataset(tmp_path)[0]
    shard.write_bytes(whole[:8] + bytes(4) + whole[12:-4] + bytes(4))
    assert open_dataset(tmp_path)[0].actions.shape == (2, 2)


def test_a_flipped_bit_in_a_prepared_dataset_is_refused(tmp_path):
    write_dataset(tmp_path / "data", [moving_square(0, actions=table(0, 3, 12))])
    (shard,) = (tmp_path / "data").glob("*array_record*")
    content = bytearray(shard.read_bytes())
    content[content.index(table(0, 3, 12).tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"Cannot read episode 0 of .*data"):
        open_dataset(tmp_path / "data")[0]
