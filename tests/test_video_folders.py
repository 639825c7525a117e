"""Folders of videos, and their tables as people really save them."""

import csv
import io
import json
import unicodedata

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ec2_jax import UserError, open_dataset
from ec2_jax.data import limits
from ec2_jax.data.sources.tables import read_table
from tests.layouts import SENTENCES, assert_like, frames, video_folder, write_parquet, write_video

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
        CLEAN.replace("mp4,", "mp4, "),
        "," + CLEAN.replace("\nt", "\n7,t"),
        CLEAN.replace("pick up", "pick\u00a0up"),
        SEMICOLONS.encode("cp1252"),
        SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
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
        (CLEAN.replace("banana", "ban\0ana"), "row 3, has a NUL"),
        (CLEAN.encode("mac_roman"), "row 2, is not UTF-8"),
        (CLEAN.encode().replace(b"banana", b"caf\xe9"), "row 2, is not UTF-8"),
        ("file_name,text\ntake0.mp4,открой ящик".encode("cp1251"), "row 2, is not UTF-8"),
        ("file_name,text\ntake0.mp4,weź kubek".encode("cp1250"), "row 2, is not UTF-8"),
        ("file_name,text\ntake0.mp4,打开抽屉".encode("gbk"), "Save the file as UTF-8"),
        ("file_name,text\ntake0.mp4,引き出しを開ける".encode("shift_jis"), "Save the file as UTF-8"),
        ("file_name,text,\ntake0.mp4,open it, then close it", "row 2, has 3 cells under 2 headings"),
        ("file_name,text,,by\ntake0.mp4,open it,close it", "row 2, has 3 cells under 3 headings"),
        ("file_name,text,notes\ntake0.mp4,open it, then close it", "row 2, .* cuts before 'then close it'"),
        ("file_name;text;notes\ntake0.mp4;open; close;", "row 2, .* cuts before 'close'"),
        ('file_name,text,actions\ntake0.mp4,open,"[[1, 2]]"', "has actions under actions"),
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
        ("day;action_0;action_1;state", "05.01.2027;{t},5;-1;2"),
        ("action_0\taction_1\tstate", "{t},500\t\u22121,000\t2"),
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


def test_a_slice_of_a_column_with_a_name_of_its_own(tmp_path):
    (video_folder(tmp_path, 1) / "take0.csv").write_text("command\n" + '"[1, 2, 3]"\n' * 6)
    assert open_dataset(tmp_path, action="command[1:]")[0].actions.tolist() == [[2, 3]] * 6


@pytest.mark.parametrize(
    "rows, message",
    [
        ("1,2\n" * 5, r"take0\.csv.*6 frames, but there are 5 rows"),
        ("1,2\n1,\n" * 3, r"take0\.csv, row 3 has '' under state"),
        ("1,2\nnan,2\n" * 3, "row 3 has 'nan' under action"),
        ('1,"1,200"\n' * 6, "row 2 has '1,200' under state, which is ambiguous"),
    ],
)
def test_a_table_that_does_not_fit_its_video(tmp_path, rows, message):
    (video_folder(tmp_path, 1) / "take0.csv").write_text("action,state\n" + rows)
    with pytest.raises(UserError, match=message):
        _ = open_dataset(tmp_path)[0].frames


@pytest.mark.parametrize(
    "name, options",
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {}),
        ("a.wmv", {"codec": "wmv2"}),
    ],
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


def numbers_in(folder, text):
    (path := folder / "steps.csv").write_text(text, encoding="utf-8")
    table = read_table(path, "action".__eq__, "")
    return table.numbers([name for name in ("action", "state") if name in table.columns])["action"].tolist()


@pytest.mark.parametrize(
    "text, expected",
    [
        ("action\tstate\n512\t0.5\n2,048\t1", 2048),
        ("action;state\n512;0,5\n2.048;1", 2048),
        ("action;state\n1.000.000;0\n2.048;1", 2048),
        ("action;state\n1;0\n2\u202f048;1", 2048),
        ("action;state\n1;0\n2.048,5;1", 2048.5),
        ("action;state\n0,5;0.5\n2,048;1", 2.048),
        ("action,state\n512,0\n2.048,1", 2.048),
        ("time\taction\n0.000\t97.000\n0.100\t2.048", 2.048),
        ("action\tstate\n512\t0\n2,048\t1", None),
        ("action;state\n512;0\n2.048;1", None),
        ("version;action\n1.5;1,024\n1.5;2,048", None),
    ],
)
def test_a_mark_before_three_digits_is_settled_by_the_other_numbers_or_refused(tmp_path, text, expected):
    if expected is None:
        with pytest.raises(UserError, match=r"steps\.csv, row [23] has .* under action, which is ambiguous"):
            numbers_in(tmp_path, text)
    else:
        assert numbers_in(tmp_path, text)[1] == pytest.approx(expected)


@settings(max_examples=150)
@given(
    st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=3),
    st.integers(0, 4),
    st.sampled_from([".,", ",.", ", ", ".'", ".", ","]),
    st.sampled_from(";\t"),
)
def test_numbers_of_any_locale_are_read_rightly_or_refused(
    tmp_path_factory, digits, places, marks, delimiter
):
    values = [each / 10**places for each in digits]
    cells = [f"{value:,.{places}f}".translate({ord("."): marks[0], ord(","): marks[1:]}) for value in values]
    text = "\n".join(f"{cell}{delimiter}0" for cell in cells)
    try:
        found = numbers_in(tmp_path_factory.getbasetemp(), f"action{delimiter}state\n{text}")
    except UserError as error:
        assert places in (0, 3) and "ambiguous" in str(error)
    else:
        assert found == pytest.approx(values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_western_sentences_keep_their_letters(tmp_path, encoding):
    sentences = (
        "öffne die Tür|abre el cajón|põe a maçã|åbn skuffen|l\u2019œuf créé|turn 90°|€|¿qué?|größer|“5 µm”"
    )
    for sentence in sentences.split("|"):
        (path := tmp_path / "metadata.csv").write_text(f"file_name,text\n0.mp4,{sentence}", encoding=encoding)
        assert read_table(path, "text".__eq__, "").texts(2, ["text"]) == [sentence]


RECORDS = [{"file_name": "take1.mp4", "text": SENTENCES[1]}, {"file_name": "take0.mp4", "text": SENTENCES[0]}]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}


@pytest.mark.parametrize(
    "name, content",
    [
        ("metadata.txt", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("metadata.json", RECORDS),
        ("metadata.json", {"robot": "arm", "videos": RECORDS}),
        ("metadata.jsonl", RECORDS),
        ("metadata.json", COLUMNS),
        ("metadata.json", {name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
        ("metadata.json", "\n".join(map(json.dumps, RECORDS)).encode()),
        ("metadata.parquet", COLUMNS),
    ],
)
def test_labels_in_other_formats(tmp_path, name, content):
    path = video_folder(tmp_path) / name
    if path.suffix == ".parquet":
        write_parquet(path, content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    assert [each.instructions for each in open_dataset(tmp_path)] == [SENTENCES[1:], SENTENCES[:1]]


@pytest.mark.parametrize(
    "name, text",
    [
        ("take0.txt", "action\n" + "0.5\n" * 6),
        ("take0.json", json.dumps({"fps": 30, "action": [[0.5]] * 6})),
        ("take0.json", json.dumps([{"action": 0.5}] * 6)),
    ],
)
def test_actions_in_other_formats(tmp_path, name, text):
    (video_folder(tmp_path) / name).write_text(text)
    assert open_dataset(tmp_path)[0].actions.tolist() == [[0.5]] * 6


@pytest.mark.parametrize(
    "name, text, lost",
    [
        ("metadata.xlsx", "PK", "labels"),
        ("metadata.txt", "open it\nclose it", "labels"),
        ("metadata.json", '{"take0.mp4": "open it"}', "labels"),
        ("takes.csv", "video,caption\ntake0.mp4,open it", "labels"),
        ("take1.txt", "open it", "labels"),
        ("take1.json", '{"instruction": "open it"}', "labels"),
        ("metadata.json", "", "labels"),
        ("metadata.csv", None, "labels"),
        ("take1.xlsx", "PK", "actions"),
        ("take1.npy", "NUMPY", "actions"),
        ("take1.txt", "1e-3 2\n3 4", "actions"),
        ("take1_log.csv", "time,action_0\n0,1", "actions"),
        ("actions/1.npy", "NUMPY", "actions"),
        ("take1.csv", None, "actions"),
    ],
)
def test_a_file_whose_labels_or_actions_would_be_lost_is_refused_until_waived(tmp_path, name, text, lost):
    (path := video_folder(tmp_path) / name).parent.mkdir(exist_ok=True)
    if text is None:
        path.symlink_to("never fetched")
    else:
        path.write_text(text)
    with pytest.raises(UserError, match=f"{name} seems to hold {lost}"):
        open_dataset(tmp_path)
    episodes = open_dataset(tmp_path, **{"instruction" if lost == "labels" else "action": "none"})
    assert (len(episodes), list(episodes.skipped)) == (2, [name])


@pytest.mark.parametrize("labelled", [False, True])
def test_every_other_file_is_listed_as_skipped(tmp_path, labelled):
    video_folder(tmp_path, 2, CLEAN if labelled else None)
    (tmp_path / "take0.csv").write_text("action\n" + "1\n" * 6)
    others = {
        "README.txt": "We recorded take0.mp4 first. The action is in the state's units.",
        "sizes.csv": "name,bytes\ntake0.mp4,1000",
        "metadata.json": '{"robot": "arm"}',
        "take1.json": '{"state": "finished"}',
        "take0.xlsx": "what take0.csv was saved from",
        "take0.MTS": "what take0.mp4 was converted from",
        "take0.jpg": "",
        ".DS_Store": "",
        "~$metadata.xlsx": "",
        **({"metadata.xlsx": "what metadata.csv was saved from"} if labelled else {}),
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "gone.mp4").symlink_to("nowhere")
    episodes = open_dataset(tmp_path)
    assert (len(episodes), set(episodes.skipped)) == (2, {*others, "gone.mp4"})


def test_one_folders_labels_are_not_lost_to_anothers_heading(tmp_path):
    video_folder(tmp_path / "a", 2, CLEAN)
    video_folder(tmp_path / "b", 2, CLEAN.replace("text", "caption"))
    with pytest.raises(UserError, match=r"b/metadata\.csv has no column of sentences called text"):
        open_dataset(tmp_path)


def test_two_tables_beside_one_video_are_refused(tmp_path):
    for name in ("take0.csv", "take0.tsv"):
        (video_folder(tmp_path, 1) / name).write_text("action\n" + "1\n" * 6)
    with pytest.raises(UserError, match=r"take0\.csv and take0\.tsv"):
        open_dataset(tmp_path)


def test_one_video_as_the_source_has_the_tables_beside_it(tmp_path):
    video_folder(tmp_path, 3, CLEAN + "gone.mp4,another's row\n")
    (tmp_path / "take1.csv").write_text("action\n" + "0.5\n" * 6)
    (episode,) = open_dataset(tmp_path / "take1.mp4")
    assert (episode.instructions, episode.actions.tolist()) == (SENTENCES[1:], [[0.5]] * 6)
    unnamed = open_dataset(tmp_path / "take2.mp4")
    assert ([each.instructions for each in unnamed], list(unnamed.skipped)) == ([[]], ["metadata.csv"])


def test_a_linked_folder_is_read_once(tmp_path):
    video_folder(tmp_path / "disk", 2, CLEAN)
    folder = video_folder(tmp_path / "data/own", 2, CLEAN).parent
    for name, target in {"linked": "../disk", "latest": "own", "own/loop": "..", "up": ".."}.items():
        (folder / name).symlink_to(target)
    episodes = open_dataset(folder)
    assert [each.id for each in episodes] == [
        f"{part}/take{n}.mp4" for part in ("linked", "own") for n in (1, 0)
    ]
    assert list(episodes.skipped) == ["latest", "own/loop", "up"]


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize(
    "name, codec",
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "mkv", "avi", "MTS", "flv")),
        ("a.webm", "libvpx"),
        ("a.wmv", "wmv2"),
        ("a.3gp", "mpeg4"),
    ],
)
def test_any_container_gives_every_frame_and_the_rate_that_was_kept(tmp_path, name, codec, step):
    film = frames(0, 12)
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 30, height=64, width=64)
        for time, pixels in enumerate(film):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = step * time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (episode,) = open_dataset(tmp_path)
    assert episode.fps == pytest.approx(30 / step, rel=1e-3)
    assert_like(episode.frames, film)
