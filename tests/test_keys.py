"""Which keys become the cameras, instruction, action and state, and how datasets are joined."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ec2_jax import UserError, load_model, open_dataset
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import ReaderConfig
from ec2_jax.data.converting import prepared
from ec2_jax.data.joining import Joiner
from ec2_jax.data.sentences import in_turn, wording
from ec2_jax.data.sources.keys import choose_keys
from ec2_jax.stages.few_shot import gather
from tests import layouts
from tests.layouts import frames, table
from tests.support import ROOT


def chosen(numbers="", cameras="image", texts="", instruction=(), **settings):
    keys = choose_keys(
        ReaderConfig(**settings),
        "here",
        cameras=cameras.split(),
        texts=texts.split(),
        numbers=numbers.split(),
        instruction=instruction,
    )
    return {role: " ".join(names) for role, names in keys.by_role().items()}


def widths(text):
    return {key: int(width) for key, width in (each.split(":") for each in text.split())}


@pytest.mark.parametrize(
    "present, action, state",
    [
        pytest.param(
            "action:7 action_dict/joint_position:7 action_dict/cartesian_position:6 "
            "action_dict/gripper_position:1 observation/joint_position:7 observation/cartesian_position:6 "
            "observation/gripper_position:1",
            "action",
            "cartesian_position gripper_position",
            id="DROID",
        ),
        pytest.param(
            "action/terminate_episode:1 action/rotation_delta:3 action/world_vector:3 "
            "observation/robot_state:7",
            "action/world_vector action/rotation_delta",
            "robot_state",
            id="cable routing",
        ),
        pytest.param(
            "action/actions:7 action/rel_actions_gripper:7 action/rel_actions_world:7 "
            "action/terminate_episode:1 observation/robot_obs:15",
            "action/rel_actions_world",
            "robot_obs",
            id="taco_play",
        ),
        pytest.param(
            "action:7 observation/clip_function_input/base_pose_tool_reached:7 observation/gripper_closed:1 "
            "observation/gripper_closedness_commanded:1 observation/task_id:1",
            "action",
            "clip_function_input/base_pose_tool_reached gripper_closed",
            id="Kuka",
        ),
        pytest.param(
            "action:7 observation/ee_states:16 observation/gripper_states:1 observation/joint_states:7",
            "action",
            "joint_states gripper_states",
            id="VIOLA",
        ),
        pytest.param(
            "action/gripper_closedness_action:1 action/world_vector:3 observation/eef_pose:7 "
            "observation/state_gripper_pose:1 observation/object_id:1",
            "action/world_vector action/gripper_closedness_action",
            "eef_pose state_gripper_pose",
            id="a key that begins with state is not the whole robot",
        ),
    ],
)
def test_open_x_embodiments_actions_and_states(tmp_path, present, action, state):
    sizes = widths(present)

    def values(keys):
        return np.concatenate([list(sizes).index(key) + np.arange(sizes[key]) / 100 for key in keys])

    episode = open_dataset(layouts.rlds_of(tmp_path, sizes))[0]
    np.testing.assert_allclose(episode.actions[0], values(action.split()), atol=1e-5)
    np.testing.assert_allclose(
        episode.proprio[0], values(f"observation/{k}" for k in state.split()), atol=1e-5
    )


def test_a_description_tells_a_flag_or_an_object_inside_a_vector(tmp_path):
    descriptions = {
        "action": "Robot action, consists of [3x position, 1x gripper, 1x terminate episode].",
        "observation/state": "State, consists of [pose (x,y,z), 1x gripper, 1x door opening angle].",
    }
    folder = layouts.rlds_of(tmp_path / "fits", dict.fromkeys(descriptions, 5), descriptions)
    episodes = open_dataset(folder)
    assert (episodes[0].actions.shape, episodes[0].proprio.shape) == ((2, 4), (2, 4))
    assert "action[4:5] (terminate episode)" in " ".join(episodes.describe())
    assert open_dataset(folder, action="action")[0].actions.shape == (2, 5)
    copied = layouts.rlds_of(tmp_path / "too long", {"action": 3}, descriptions)
    assert open_dataset(copied)[0].actions.shape == (2, 3)


@pytest.mark.parametrize(
    "observed, state",
    [
        ("object robot0_eef_pos", "robot0_eef_pos"),
        ("actions cube_positions eef_pos eef_quat gripper_pos joint_pos", "eef_pos eef_quat gripper_pos"),
        ("joint_pos joint_vel object_position target_object_position", "joint_pos"),
        (
            "robot0_eef_pos robot0_eef_quat robot0_gripper_qpos robot1_eef_pos robot1_eef_quat "
            "robot1_gripper_qpos gripper_to_cube_pos",
            "robot0_eef_pos robot0_eef_quat robot1_eef_pos robot1_eef_quat robot0_gripper_qpos "
            "robot1_gripper_qpos",
        ),
        ("object", ""),
    ],
)
def test_robomimics_and_isaac_labs_state_is_every_arms_own(tmp_path, observed, state):
    demo = {f"obs/{key}": table(place, 3) for place, key in enumerate(observed.split())}
    others = {"actions": table(0, 7), "states": table(0, 30), "obs/table_cam": frames(0)}
    path = layouts.write_hdf5(
        tmp_path / "a.hdf5", {f"data/demo_0/{k}": v for k, v in (demo | others).items()}
    )
    episode = open_dataset(path)[0]
    assert np.array_equal(episode.actions, table(0, 7))
    expected = [demo[f"obs/{key}"] for key in state.split()]
    assert np.array_equal(episode.proprio, np.hstack(expected)) if state else episode.proprio is None


def test_lorels_state_leaves_out_the_mugs_the_faucet_and_the_drawer(tmp_path):
    sim = {"sim/ims": [frames(0)], "sim/actions": [table(0, 5)], "sim/state": [table(0, 15)]}
    layouts.write_hdf5(tmp_path / "data.hdf5", sim)
    (tmp_path / "labels.csv").write_text("Text Description\nopen drawer\n")
    assert np.array_equal(open_dataset(tmp_path)[0].proprio, table(0, 15)[:, :9])


@pytest.mark.parametrize(
    "numbers, action, state",
    [
        ("action_time action_10 action_2 action_is_pad", "action_2 action_10", ""),
        ("action_x action_done action_id action_grip", "action_x action_grip", ""),
        (
            "action_thumb action_index action_base_frame_x",
            "action_thumb action_index action_base_frame_x",
            "",
        ),
        (
            "action_joint_0 action_joint_1 action_gripper_pose",
            "action_joint_0 action_joint_1 action_gripper_pose",
            "",
        ),
        ("state_x state_cube_x state_target_x state_timestamp state_grip", "", "state_x state_grip"),
        ("state_estimate_error proprio", "", "proprio"),
        ("observation/action gripper", "", ""),
    ],
)
def test_times_flags_commands_and_objects_are_left_out_of_a_group(numbers, action, state):
    keys = chosen(numbers)
    assert (keys["action"], keys["state"]) == (action, state)
    assert set(keys["unused"].split()) == set(numbers.split()) - {*action.split(), *state.split()}


@pytest.mark.parametrize(
    "numbers",
    [
        "action/joint_position action/cartesian_position action/gripper_position",
        "action.joint.position action.joint.velocity",
        "action_x action_delta_x",
        "action/actions action/rel_actions_tool",
    ],
)
def test_two_descriptions_of_one_motion_need_a_choice(numbers):
    with pytest.raises(UserError, match=r"one motion in two ways\. Set reader\.action"):
        chosen(numbers)
    first = numbers.split()[0]
    assert chosen(numbers, action=(first,))["action"] == first


def test_a_last_part_means_the_observation_for_the_state_and_is_otherwise_ambiguous():
    both = "action_dict/joint_position observation/joint_position"
    keys = chosen(both, action=("joint_position",), state=("joint_position",))
    assert [keys["action"], keys["state"]] == both.split()
    with pytest.raises(UserError, match=r"several keys called pos: .*Give reader\.state the full name"):
        chosen("obs/joint/pos obs/tool/pos", state=("pos",))
    assert chosen("obs.left.state obs.right.state")["state"] == "obs.left.state obs.right.state"


@pytest.mark.parametrize(
    "texts, expected",
    [("caption text_author", "caption"), ("text_author", ""), ("text_2 text_1 caption", "text_1 text_2")],
)
def test_an_exact_name_beats_a_prefix(texts, expected):
    assert chosen(texts=texts, instruction=[["text"], ["caption"]])["instruction"] == expected


def test_depth_is_a_camera_only_by_its_full_name():
    assert chosen(cameras="top_depth wrist_depth top wrist_mask depth_cam.rgb")["cameras"] == "top"
    assert chosen(cameras="Depth depth_cam.rgb")["cameras"] == "depth_cam.rgb"
    with pytest.raises(UserError, match=r"only depth.*reader\.cameras"):
        chosen(cameras="depthcam")
    assert choose_keys(ReaderConfig(cameras=("depthcam",)), "", cameras=["depthcam"]).cameras == ["depthcam"]


@given(st.integers(-5, 5), st.integers(-5, 5), st.booleans())
def test_a_slice_is_pythons_of_a_key_or_of_a_group(start, stop, grouped):
    numbers = {f"state_{n}": [""] for n in range(5)} if grouped else {"state": [""] * 5}
    config = ReaderConfig(state=(f"state[{start}:{stop}]", "grip[-1]"))
    keys = choose_keys(config, "", cameras=["image"], numbers=numbers | {"grip": ["", ""]})
    whole = np.arange(7)[None]
    if expected := list(range(5))[start:stop]:
        assert keys.selections["proprio"].take(whole, "").tolist() == [[*expected, 6]]
    else:
        with pytest.raises(UserError, match="Give a slice within 0:5"):
            keys.selections["proprio"].take(whole, "")


def demonstrations(folder, header, row, sentences=("lift it",)):
    rows = "".join(f"take{number}.mp4,{text}\n" for number, text in enumerate(sentences))
    layouts.video_folder(folder, len(sentences), f"file_name,text\n{rows}")
    for number in range(len(sentences)):
        (folder / f"take{number}.csv").write_text(f"{header}\n" + f"{row}\n" * 6)
    return folder


def test_slices_of_a_tables_columns(tmp_path):
    demonstrations(tmp_path, "action,state_0,state_1,state_2", '"[1, 2, 3]",4,5,6')
    episode = open_dataset(tmp_path, action="action[1:]", state="state[:2]")[0]
    assert (episode.actions[0].tolist(), episode.proprio[0].tolist()) == ([2, 3], [4, 5])
    with pytest.raises(
        UserError, match=r"3 values under action, so reader\.action cannot take action\[0:4\]"
    ):
        open_dataset(tmp_path, action="action[0:4]")[0]


@pytest.mark.parametrize(
    "header, row, outcome",
    [
        ("Action Grip,action.x", "2,1", [1, 2]),
        ("action_0,action_1", "2,1", [2, 1]),
        ("action_x,action_y", "1,2", "is x, y, but that of .*first is x, grip"),
    ],
)
def test_prepared_datasets_are_joined_by_column_name(tmp_path, header, row, outcome):
    folders = [
        demonstrations(tmp_path / "first", "action_x,action_grip", "1,2"),
        demonstrations(tmp_path / "second", header, row),
    ]
    first, second = (prepared(str(folder), 128, 1) for folder in folders)
    joiner = Joiner()
    assert joiner.aligned(first[0], first).actions[0].tolist() == [1, 2]
    if isinstance(outcome, str):
        with pytest.raises(UserError, match=f"action of {re.escape(str(folders[1]))} {outcome}"):
            joiner.aligned(second[0], second)
    else:
        assert joiner.aligned(second[0], second).actions[0].tolist() == outcome


def test_demonstrations_of_two_datasets_agree_in_columns_cameras_and_task(tmp_path):
    sentences = ["Put the cup on the plate.", "put the cup on the plate"]
    views = [("left_wrist", "right_wrist"), ("right_wrist", "left_wrist")]
    tables = ["action_x,action_grip\n" + "1,2\n" * 6, "action_grip,action_x\n" + "2,1\n" * 6]
    for name, text, (one, other), rows in zip("ab", sentences, views, tables, strict=True):
        for camera, video in enumerate(["scene", *views[0]]):
            layouts.write_video(tmp_path / name / f"{video}.mp4", frames(0, camera=camera))
        labels = f"file_name,{one}_file_name,{other}_file_name,text\nscene.mp4,{one}.mp4,{other}.mp4,{text}\n"
        (tmp_path / name / "metadata.csv").write_text(labels)
        (tmp_path / name / "scene.csv").write_text(rows)
    config = FewShotConfig(data=(str(tmp_path / "a"), str(tmp_path / "b")), tasks=(sentences[0].upper(),))
    lessons = gather(config, load_model(ROOT / "tests/data/version1/policy/model"))
    assert lessons.tasks == sentences[:1]
    first, second = (each.demonstration for each in lessons.chosen)
    assert first.actions.tolist() == second.actions.tolist() == [[1, 2]] * 6
    assert np.array_equal(first.other_features, second.other_features)
    assert not np.array_equal(*first.other_features)


def test_sentences_that_differ_only_in_case_or_punctuation_are_the_same():
    same = [
        "Put the cup on the robot's plate.",
        "put the cup, on the robot\u2019s  plate",
        "PUT THE CUP ON THE ROBOTS PLATE!",
    ]
    assert len(set(map(wording, same))) == 1
    different = ["turn 1.5", "turn 15", "turn -15", "turn 1 5", "?", "!"]
    assert len(set(map(wording, different))) == len(different)


def test_labels_that_change_join_without_their_stops():
    labels = ["Take it.", "Take it.", "", "take it", "Put it down!", "Wait."]
    assert in_turn(labels) == "Take it, then Put it down, then Wait."
