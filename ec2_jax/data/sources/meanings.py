"""What the words in a key's name say that it holds."""

import itertools
import re
from collections.abc import Mapping, Sequence


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROLES = _set("action actions state states proprio observation observations obs")
_CLOCKS = _set("time times timestamp timestamps timestep stamp ts terminate terminal termination done")
_FLAGS = _set("success reward valid mode")
# These mean bookkeeping only by themselves: `action_index_finger` and `action_base_frame_x` are motion.
_COUNTERS = _set("id idx index step frame episode seq dt sec secs ns ms flag is pad source type label count")
_COMMANDS = _set(
    "action actions command commanded cmd target goal desired setpoint leader master next future"
)
_OBJECTS = _set(
    "object objects obj env environment scene cube block box ball peg socket cup mug bowl bottle door drawer"
)
_GRIPPERS = _set("gripper grip finger fingers hand")
_JOINTS = _set("joint joints qpos qvel")
_POSES = _set("cartesian eef ee tcp end pose xyz")
_KINDS = _set("pos position positions vel velocity velocities torque effort rel relative abs absolute delta")
_SENTENCES = _set("text instruction caption sentence description language en")

# The parts of a robot's state. For each, the first pattern that any key fits gives the keys of every arm.
_SIDE = r"(?:(?:robot\d*|left|right|arm|state|present)_)*"
_TOOL = r"(?:ee|eef|tcp|end_effector|effector|cartesian|end_effector_cartesian)"
_POSE = [
    rf"{_TOOL}_(?:states?|pose)|.*base_pose_tool_reached",
    rf"{_TOOL}_(?:pos|position|translation)|xyz",
    r"pose(?:_[lr])?",
]
_TURN = [
    rf"{_TOOL}_(?:quat|quaternion)|quat",
    rf"{_TOOL}_(?:ori|orientation|rot|rotation|euler|rot_axis_angle)|axis_angle",
]
_ARM = [r"joints?(?:_(?:pos|positions?|states?|angles?))?|qpos"]
_GRIPPER = [
    r"gripper_(?:qpos|pos|pose|positions?|states?|width|closed)|gripper|sensed_close",
    r"(?:hand|finger)_joints?(?:_(?:pos|positions?|states?))?",
]
_BASE = [r"base_(?:pos|position|quat|pose)"]
_ARMS = r"robot\d+|left|right"
_MATRIX = 16  # A pose of this many values is a transform, four of whose values never change.


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_clock_or_stop(name: str) -> bool:
    return not _CLOCKS.isdisjoint(words(name))


def is_bookkeeping(name: str, siblings: Sequence[str]) -> bool:
    own = set(words(name)) - _ROLES
    counters = _COUNTERS - ({"index"} if any("thumb" in each.lower() for each in siblings) else set())
    return bool(own & (_CLOCKS | _FLAGS)) or bool(own and own <= counters)


def is_not_the_robots(name: str) -> bool:
    """A command, or something about an object."""
    own = set(words(name))
    return bool(own & _COMMANDS) or (bool(own & _OBJECTS) and "suction" not in own)


def is_observed(name: str) -> bool:
    return bool(re.match(r"obs(ervations?)?[/._]", name, re.IGNORECASE))


def is_gripper(name: str) -> bool:
    return not _GRIPPERS.isdisjoint(words(name))


def is_sentence(name: str) -> bool:
    """`text_description_2`, but not `text_author`."""
    return set(words(name)[1:]) <= _SENTENCES


def is_colour(name: str) -> bool:
    """The last word that tells decides, so `depth_camera.rgb` is colour."""
    told = re.findall("rgb|colou?r|depth|disparity|segm|mask|normals", name.lower())
    return not told or told[-1] in ("rgb", "color", "colour")


def rivals(keys: Sequence[str]) -> tuple[str, str] | None:
    """Two action keys that describe one motion in two ways, such as in joint and in Cartesian space."""
    named = {key: [word for word in words(key) if word not in _ROLES] for key in keys}
    for (one, its), (other, others) in itertools.permutations(named.items(), 2):
        if re.findall(r"\d+", one) != re.findall(r"\d+", other) and its == others:
            continue
        on_an_arm = not {*its, *others} & {*_GRIPPERS, "base", "head", "torso", "waist"}
        if on_an_arm and _JOINTS & {*its} and _POSES & {*others} and not _JOINTS & {*others}:
            return one, other
        if its != others and [w for w in its if w not in _KINDS] == [w for w in others if w not in _KINDS]:
            return one, other
        if not its and re.search("actions?$", one) and "actions" in words(other)[1:]:
            return one, other
    return None


def robot_state(widths: Mapping[str, int]) -> list[str]:
    """Of observations, the end effectors' poses or else the joints, and then the grippers and the base."""

    def first(patterns: Sequence[str]) -> list[str]:
        for pattern in patterns:
            whole = re.compile(rf"(?:obs(?:ervations?)?_)?{_SIDE}(?:{pattern})", re.IGNORECASE)
            if found := [key for key in widths if whole.fullmatch(re.sub("[/.]", "_", key))]:
                return found
        return []

    whole_pose, joints, gripper = first(_POSE[:1]), first(_ARM), first(_GRIPPER)
    pose = whole_pose or [*first(_POSE[1:]), *first(_TURN)]
    if joints and any(widths[key] == _MATRIX for key in pose):
        pose = []
    # Without a key for the gripper, its fingers may be among the joints.
    arm = (pose or joints) if gripper else [*pose, *joints]
    return [*sorted(arm, key=_side), *gripper, *first(_BASE)] if arm else []


def are_sides(keys: Sequence[str]) -> bool:
    """Whether they are one thing for each arm."""
    return len({re.sub(_ARMS, "", key) for key in keys}) == 1


def _side(key: str) -> list[str]:
    return re.findall(_ARMS, key)
