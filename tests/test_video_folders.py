"""Folders of videos, and their tables as people really save them."""

import csv
import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ec2_jax import UserError, open_dataset
from ec2_jax.data import limits
from ec2_jax.data.sources.tables import read_table
from tests.layouts import SENTENCES, assert_like, frames, video_folder, write_video

CLEAN = f'file_name,text\ntake1.mp4,"{SENTENCES[1]}"\ntake0.mp4,{SENTENCES[0]}\n'
SEMICOLONS = f"file_name;text\ntake1.mp4;{SENTENCES[1]}\ntake0.mp4;{SENTENCES[0]}\n"


def test_without_labels_every_video_is_an_episode_in_natural_order(tmp_path):
    video_folder(tmp_path, 11)
    (tmp_path / "._take0.mp4").write_text("a Mac's leftovers")
    episodes = open_dataset(tmp_path)
    assert [each.id for each in episodes] == [f"take{number}.mp4" for number in range(11)]
    assert (episodes[10].fps, episodes[10].instructions, episodes[10].actions, len(episodes[10])) == (
        30,
        [],
        None,
        6,
    )
    assert_like(episodes[10].frames, frames(10))
    assert_like(
        open_dataset(tmp_path, rotate=90, flip=True)[0].frames, np.rot90(frames(0), -1, (1, 2))[:, ::-1]
    )


@pytest.mark.parametrize(
    "metadata",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        CLEAN.replace("file_name,text", " File Name , TEXT "),
        "Robot takes, by file_name\n,\n\n" + CLEAN.replace("\ntake0", "\n\n,\ntake0") + ",\n",
        CLEAN.replace("\n", ",,\n").replace("take0", ".\\take0"),
    ],
)
def test_a_spreadsheets_file_gives_what_the_clean_one_gives(tmp_path, metadata):
    episodes = open_dataset(video_folder(tmp_path, 3, metadata))
    assert [(each.id, each.instructions) for each in episodes] == [
        ("take1.mp4", SENTENCES[1:]),
        ("take0.mp4", SENTENCES[:1]),
    ]
    assert list(episodes.skipped) == ["take2.mp4"]


@given(st.lists(st.text("a ,;\t\"'\né=", min_size=1), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_sentence_survives_any_delimiter(tmp_path_factory, sentences, delimiter):
    text, path = io.StringIO(), tmp_path_factory.mktemp("table") / "metadata.csv"
    csv.writer(text, delimiter=delimiter).writerows(
        [("file_name", "text"), *(("v.mp4", each) for each in sentences)]
    )
    path.write_bytes(text.getvalue().encode())
    table = read_table(path, "file_name".__eq__, "")
    assert [table.texts(row, ["text"])[0] for row in table.rows] == [each.strip() for each in sentences]


@pytest.mark.parametrize(
    "metadata, message",
    [
        (CLEAN.encode("cp1252"), "row 2, is not UTF-8"),
        (CLEAN.encode("utf-16"), "row 1, is not UTF-8"),
        (CLEAN.replace('"', ""), "row 2, has 3 cells under 2 headings"),
        (CLEAN.replace('plaît"', "plaît"), "row 2, has a stray quote"),
        (CLEAN.replace("file_name", "clip"), "needs a file_name column, but its columns are: clip, text"),
        (CLEAN.replace("text", "words"), "no column of sentences.*words"),
        (CLEAN.replace("take0", "gone"), r"row 3 names 'gone\.mp4', but .* is missing"),
        (CLEAN.replace("take0.mp4", ""), "row 3 names no file"),
        (CLEAN.replace("take0", "../secret"), "row 3 names .* which is outside"),
        (CLEAN.replace("take0", "link"), "row 3 names .* which is outside"),
        (CLEAN.replace("take0", "/etc/take0"), "which is outside"),
        (CLEAN.replace("take0", "file://take0"), "which is outside"),
        (CLEAN.replace("banana", "very " * 130), "row 3 has a sentence of 133 words"),
    ],
)
def test_ambiguous_or_wrong_labels_name_the_file_and_row(tmp_path, metadata, message):
    folder = video_folder(tmp_path / "data", 2, metadata)
    write_video(tmp_path / "secret.mp4", frames(0))
    (folder / "link.mp4").symlink_to(tmp_path / "secret.mp4")
    with pytest.raises(UserError, match=rf"metadata\.csv.*{message}"):
        list(open_dataset(folder))


def test_json_lines_with_two_cameras_a_macs_accents_and_several_sentences(tmp_path):
    write_video(tmp_path / unicodedata.normalize("NFD", "clips/café.mp4"), frames(0))
    write_video(tmp_path / "wrist.mkv", frames(0, camera=1))
    row = {"wrist_file_name": "wrist.mkv", "file_name": "clips/café.mp4"}
    lines = [row | {"text": ["one", "two"]}, row | {"text": "three"}, row | {"text": None}]
    (tmp_path / "metadata.jsonl").write_text("\n\n".join(map(json.dumps, lines)))
    (episode,) = open_dataset(tmp_path)
    assert (episode.instructions, episode.cameras) == (["one", "two", "three"], ["video", "wrist"])
    assert_like(episode.view("wrist").frames, frames(0, camera=1))


@pytest.mark.parametrize(
    "header, row",
    [
        ("time,action_0,action_1,state", "9,{t}.5,-1,2"),
        ("state_0,action_10,action_2", "2,-1,{t}.5"),
        ("Time;Action X;Action Y;State", "9;{t},5;-1;2,0"),
        ("action,observation.state", '"[{t}.5, -1]",[2]'),
    ],
)
def test_a_table_beside_a_video_gives_its_actions_and_state(tmp_path, header, row):
    video_folder(tmp_path)
    (tmp_path / "take1.csv").write_text("\n".join([header, *(row.format(t=t) for t in range(6))]))
    plain, shown = open_dataset(tmp_path)
    assert plain.actions is None
    assert shown.actions.tolist() == [[t + 0.5, -1] for t in range(6)]
    assert shown.proprio.tolist() == [[2]] * 6


@pytest.mark.parametrize(
    "rows, message",
    [
        ("1,2\n" * 5, r"take0\.csv.*6 frames, but there are 5 rows"),
        ("1,2\n1,\n" * 3, r"take0\.csv, row 3 has '' under state"),
        ("1,2\nnan,2\n" * 3, "row 3 has 'nan' under action"),
        ('1,"1,200"\n' * 6, "row 2 has '1,200' under state"),
    ],
)
def test_a_table_that_does_not_fit_its_video(tmp_path, rows, message):
    (video_folder(tmp_path, 1) / "take0.csv").write_text("action,state\n" + rows)
    with pytest.raises(UserError, match=message):
        _ = open_dataset(tmp_path)[0].frames


@pytest.mark.parametrize(
    "name, options", [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
@pytest.mark.parametrize("kept", [0.5, 0.8])
def test_a_truncated_video_is_an_error_naming_the_file_and_row(tmp_path, name, options, kept):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8)
    write_video(path := tmp_path / name, noise, **options)
    (tmp_path / "metadata.csv").write_text(f"file_name\n{name}\n")
    assert len(open_dataset(tmp_path)[0]) == 40
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=rf"metadata\.csv, row 2: .*{name}"):
        _ = open_dataset(tmp_path)[0].frames


def test_a_playlist_in_disguise_opens_no_other_file(tmp_path):
    video_folder(tmp_path, 1)
    (tmp_path / "z.mp4").write_text("ffconcat version 1.0\nfile take0.mp4\n")
    with pytest.raises(UserError, match=r"Cannot read .*z\.mp4"):
        open_dataset(tmp_path)[1]


@pytest.mark.parametrize(
    "limit, message", [("FRAME_SIDE", "64 by 64 pixels"), ("CLIP_FRAMES", "more than 5 frames")]
)
def test_beyond_a_limit_the_header_is_enough_to_refuse(tmp_path, monkeypatch, limit, message):
    video_folder(tmp_path, 1)
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(UserError, match=rf"take0\.mp4 .*{message}"):
        open_dataset(tmp_path)[0]


def test_a_link_that_leads_out_is_refused_under_either_spelling_of_an_accent(tmp_path):
    folder = video_folder(tmp_path / "data", 1, "file_name\ncaf\u00e9.mp4\n")
    write_video(tmp_path / "secret.mp4", frames(0))
    (folder / "cafe\u0301.mp4").symlink_to(tmp_path / "secret.mp4")
    with pytest.raises(UserError, match="which is outside"):
        open_dataset(folder)
