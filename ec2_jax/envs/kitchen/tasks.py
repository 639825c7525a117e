"""The Kitchen's tasks: each one's sentences, success and expert's route, stated once for both engines."""

import dataclasses
from typing import Any

import numpy as np

from ec2_jax.envs.cameras import Camera
from ec2_jax.envs.kitchen import routes
from ec2_jax.envs.suite import Clutter, Protocol, Suite, Task

SUBSTEPS = 40
ARM = 9  # The first joints: seven of the arm, then two fingers.
HOME = np.array([0.1484, -1.7685, 1.8439, -2.4769, 0.2603, 0.7125, 1.5952, 0.0479, 0.0371])  # Upstream's.
SERVO_REACH = 0.16  # How far from its joint an action of 1 puts a servo's target.
_TOLERANCE = 0.15  # Of the joint's range.
# R3M also asks that these stay as they started.
_FIXTURES = (
    *(f"knob_Joint_{number}" for number in range(1, 5)),
    *("light_switch", "slide_cabinet", "left_hinge_cabinet", "right_hinge_cabinet", "microwave"),
)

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
    clutter=Clutter((-0.1, 0.3, 1.62), (0.3, 0.7, 1.62), 0.07),
    protocols=dict.fromkeys(("own", "r3m"), Protocol(50, "held")),
    simulation="ec2_jax.envs.kitchen.simulation:KitchenSimulation",
    device_task="ec2_jax.envs.kitchen.device:KitchenOnDevice",
)


def servo_targets(qpos: Any, action: Any) -> Any:
    """Takes NumPy's arrays or JAX's."""
    return qpos[:ARM] + SERVO_REACH * action.clip(-1, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class KitchenTask(Task):
    suite: Suite = KITCHEN
    joint: str
    goal: float
    route: tuple[routes.Waypoint, ...]

    def solved(self, model: Any, qpos: Any, protocol: str = "own") -> Any:
        """Takes an `MjModel`, and NumPy's joint positions or JAX's."""
        goals = dict.fromkeys(_FIXTURES if protocol == "r3m" else (), 0.0) | {self.joint: self.goal}
        joints = [model.joint(name).id for name in goals]
        errors = abs(qpos[model.jnt_qposadr[joints]] - np.array([*goals.values()]))
        return (errors < _TOLERANCE * np.ptp(model.jnt_range[joints], axis=1)).all()


TASKS = {
    "kitchen-light": KitchenTask(
        templates=("{turn|switch|put} on the {light|oven light|lamp}", "{flip|flick|push} the light switch"),
        joint="light_switch",
        goal=-0.7,
        route=routes.LIGHT,
    ),
    "kitchen-knob": KitchenTask(
        templates=(
            "{turn|twist|rotate} the {knob|stove knob|dial}",
            "{turn|switch} on the {burner|stove|hob}",
        ),
        joint="knob_Joint_1",
        goal=-1.57,
        route=routes.KNOB,
    ),
    "kitchen-slide-door": KitchenTask(
        templates=(
            "{open|slide open} the {sliding door|sliding cabinet|right cabinet}",
            "slide the door open",
        ),
        joint="slide_cabinet",
        goal=0.44,
        route=routes.SLIDE_DOOR,
    ),
    "kitchen-left-door": KitchenTask(
        templates=("{open|pull open|swing open} the {left door|left cabinet|hinged cabinet}",),
        joint="left_hinge_cabinet",
        goal=-1.25,
        route=routes.LEFT_DOOR,
    ),
    "kitchen-microwave": KitchenTask(
        templates=("{open|pull open|swing open} the {microwave|microwave door|microwave oven}",),
        joint="microwave",
        goal=-1.25,
        route=routes.MICROWAVE,
    ),
}
