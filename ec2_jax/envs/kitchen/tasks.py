"""The Kitchen's tasks: each one's sentences, success and expert's route, stated once for both engines."""

import dataclasses
from typing import Any

import numpy as np

from ec2_jax.envs.cameras import Camera
from ec2_jax.envs.suite import Protocol, Suite, Task

SUBSTEPS = 40
ARM = 9  # The first joints: seven of the arm, then two fingers.
SERVO_REACH = 0.16  # How far from its joint an action of 1 puts a servo's target.
_TOLERANCE = 0.15  # Of the joint's range.

KITCHEN = Suite(
    name="Franka Kitchen",
    package="gymnasium-robotics",
    control_rate=12.5,
    action_size=ARM,
    proprio_size=ARM,
    # Left and right aim at where the knob and the microwave stand before the desk is moved.
    cameras={
        "left": Camera((-1.4, -1.0, 1.8), (-0.133, 0.678, 2.226), sees_through=("wall2",)),
        "right": Camera((1.3, -0.7, 3.4), (-0.85, 0.725, 1.6)),
        "top": Camera((-0.35, -1.1, 3.1), (-0.35, 0.5, 2.15)),
    },
    protocols=dict.fromkeys(("own", "r3m"), Protocol(50, "held")),
    simulation="ec2_jax.envs.kitchen.simulation:KitchenSimulation",
    device_task="ec2_jax.envs.kitchen.device:KitchenOnDevice",
)

Vector = tuple[float, float, float]


def servo_targets(qpos: Any, action: Any) -> Any:
    """Takes NumPy's arrays or JAX's."""
    return qpos[:ARM] + SERVO_REACH * action.clip(-1, 1)


@dataclasses.dataclass(frozen=True)
class Waypoint:
    """A pose of the hand. Vectors are in the frame of the task's moving part, with its joint `at` a value."""

    steps: float  # To get here from the waypoint before.
    tip: Vector  # Between the fingertips.
    at: float = 0.0
    slack: float = 0.005  # Metres by which the tip may miss.
    pointing: Vector | None = None  # From the wrist to the tip.
    across: Vector | None = None  # From one finger to the other.
    cone: float = 0.3  # Radians by which those two may miss.
    opening: float = 0.0  # Of each finger, up to 0.04 m.


@dataclasses.dataclass(frozen=True, kw_only=True)
class KitchenTask(Task):
    suite: Suite = KITCHEN
    joint: str
    goal: float
    route: tuple[Waypoint, ...]

    def solved(self, model: Any, qpos: Any) -> Any:
        """Takes an `MjModel`, and NumPy's joint positions or JAX's."""
        joint = model.joint(self.joint)
        return abs(qpos[joint.qposadr[0]] - self.goal) < _TOLERANCE * np.ptp(joint.range)


TASKS = {
    # The fingers, one above the other, cradle the switch from the right and push it left.
    "kitchen-light": KitchenTask(
        templates=("{turn|switch|put} on the {light|oven light|lamp}", "{flip|flick|push} the light switch"),
        joint="light_switch",
        goal=-0.7,
        route=(
            Waypoint(
                11.1,
                (0.15, -0.122, 0.022),
                slack=0.036,
                pointing=(-0.7, 1.6, 0.6),
                across=(0.5, -0.3, 1.1),
                cone=0.42,
                opening=0.008,
            ),
            Waypoint(
                2.6,
                (0.106, -0.058, -0.008),
                slack=0.008,
                pointing=(-0.6, 1.4, 0.6),
                across=(-0.3, 0.0, 0.7),
                cone=0.42,
                opening=0.008,
            ),
            Waypoint(
                4.7,
                (-0.056, -0.036, 0.002),
                at=-0.75,
                slack=0.008,
                pointing=(-0.8, 1.0, 0.8),
                across=(-0.4, -0.3, 1.0),
                cone=0.42,
                opening=0.008,
            ),
        ),
    ),
    # Open fingers straddle the blade, and the wrist rolls.
    "kitchen-knob": KitchenTask(
        templates=(
            "{turn|twist|rotate} the {knob|stove knob|dial}",
            "{turn|switch} on the {burner|stove|hob}",
        ),
        joint="knob_Joint_1",
        goal=-1.57,
        route=(
            Waypoint(
                7.5,
                (0.002, 0.011, 0.201),
                slack=0.013,
                pointing=(0.2, 0.4, -1.1),
                across=(0.8, -0.5, 0.1),
                cone=0.19,
                opening=0.03,
            ),
            Waypoint(
                3.8,
                (-0.025, 0.023, 0.055),
                pointing=(0.3, 0.0, -1.0),
                across=(0.8, -0.5, 0.5),
                cone=0.13,
                opening=0.03,
            ),
            Waypoint(
                4.3,
                (-0.026, 0.012, 0.056),
                at=-1.14,
                slack=0.003,
                pointing=(-0.1, 0.1, -1.2),
                across=(0.6, -0.3, 0.3),
                cone=0.1,
                opening=0.008,
            ),
            Waypoint(
                4.2,
                (-0.02, -0.004, 0.061),
                at=-2.18,
                slack=0.01,
                pointing=(0.0, 0.0, -1.0),
                across=(0.6, -0.3, -0.1),
                cone=0.1,
                opening=0.008,
            ),
        ),
    ),
    # Closed fingers push the left side of the handle, low down.
    "kitchen-slide-door": KitchenTask(
        templates=(
            "{open|slide open} the {sliding door|sliding cabinet|right cabinet}",
            "slide the door open",
        ),
        joint="slide_cabinet",
        goal=0.44,
        route=(
            Waypoint(14, (-0.26, -0.2, -0.1), slack=0.015, pointing=(0.3, 1, 0.4), cone=0.5),
            Waypoint(5, (-0.24, -0.1, -0.07), slack=0.01, pointing=(0.3, 1, 0.4), cone=0.5),
            Waypoint(8, (-0.21, -0.1, -0.07), at=0.22, slack=0.01, pointing=(0.3, 1, 0.4), cone=0.5),
            Waypoint(8, (-0.2, -0.1, -0.07), at=0.45, slack=0.01, pointing=(0.3, 1, 0.4), cone=0.5),
        ),
    ),
    # The fingertips swing the handle out by its bottom, duck under the door, and push its inner face.
    "kitchen-left-door": KitchenTask(
        templates=("{open|pull open|swing open} the {left door|left cabinet|hinged cabinet}",),
        joint="left_hinge_cabinet",
        goal=-1.25,
        route=(
            Waypoint(
                13.1,
                (0.415, -0.092, -0.21),
                slack=0.016,
                pointing=(-0.7, 1.0, 0.9),
                across=(0.9, 0.9, 0.4),
                cone=1.44,
            ),
            Waypoint(
                2.3,
                (0.319, -0.105, -0.148),
                slack=0.006,
                pointing=(-0.3, 1.3, 0.6),
                across=(1.1, 0.9, 0.0),
                cone=1.44,
            ),
            Waypoint(3.5, (0.315, -0.141, -0.139), at=-0.78, slack=0.007, cone=0.54),
            Waypoint(2.1, (0.352, -0.072, -0.229), at=-0.63, cone=0.54),
            Waypoint(2.0, (0.417, 0.058, -0.257), at=-0.3, slack=0.015, cone=0.54),
            Waypoint(2.2, (0.345, 0.016, -0.135), at=-0.72, slack=0.003, cone=0.54),
            Waypoint(6.4, (0.328, 0.032, -0.171), at=-1.09, slack=0.011, cone=0.54),
        ),
    ),
    # The hand grasps the handle from the front right, and pulls along its arc.
    "kitchen-microwave": KitchenTask(
        templates=("{open|pull open|swing open} the {microwave|microwave door|microwave oven}",),
        joint="microwave",
        goal=-1.25,
        route=(
            Waypoint(
                7.8,
                (0.499, -0.217, 0.079),
                slack=0.039,
                pointing=(-0.5, 1.0, 0.0),
                across=(1.3, -0.2, 0.0),
                cone=0.17,
                opening=0.04,
            ),
            Waypoint(
                5.5,
                (0.481, -0.113, 0.083),
                pointing=(-0.3, 1.2, 0.3),
                across=(0.8, -0.3, 0.1),
                cone=0.17,
                opening=0.04,
            ),
            Waypoint(
                2.6,
                (0.498, -0.075, 0.077),
                slack=0.007,
                pointing=(-0.4, 0.9, 0.1),
                across=(1.1, -0.1, 0.2),
                cone=0.17,
            ),
            Waypoint(
                3.4,
                (0.457, -0.111, 0.067),
                at=-0.25,
                slack=0.015,
                pointing=(-0.7, 0.9, 0.2),
                across=(0.8, 0.0, 0.2),
                cone=0.29,
            ),
            Waypoint(
                4.1,
                (0.492, -0.089, 0.084),
                at=-0.97,
                slack=0.006,
                pointing=(-0.9, 0.6, -0.4),
                across=(0.6, 0.4, 0.3),
                cone=0.29,
            ),
            Waypoint(
                4.0,
                (0.473, -0.115, 0.042),
                at=-1.1,
                slack=0.01,
                pointing=(-1.4, -0.1, -0.2),
                across=(0.2, 0.5, -0.1),
                cone=0.29,
            ),
        ),
    ),
}
