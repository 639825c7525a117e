"""The Kitchen's expert. It plans joint positions along a task's route, and follows them with the servos."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from ec2_jax.envs.kitchen.inverse_kinematics import JOINTS, Knots, joint_speeds, move_route
from ec2_jax.envs.kitchen.tasks import ARM, HOME, KITCHEN, SERVO_REACH, SUBSTEPS, KitchenTask, servo_targets

# A count and not a clock, so that a start gets the same plan on any machine.
REHEARSALS = 12
_AMPLE = 10  # Solved steps. Six succeed, but by too little to survive another engine's rounding.
_NUDGE = 0.007  # Metres by which later rehearsals move the waypoints.
_HORIZON = KITCHEN.protocols["own"].horizon


class Plan(NamedTuple):
    aims: Float[np.ndarray, "time arm"]  # Where each step should end, plus what gravity will take.
    gains: Float[np.ndarray, "arm"]

    def action(self, step: int, qpos: Float[np.ndarray, "joint"]) -> Float[np.ndarray, "arm"]:
        aim = self.aims[min(step, len(self.aims) - 1)]
        return np.clip(self.gains * (aim - qpos[:ARM]) / SERVO_REACH, -1, 1).astype(np.float32)


def plan(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    task: KitchenTask,
    usual: Knots,
    shift: Float[np.ndarray, "3"],
    rng: np.random.Generator,
) -> Plan:
    """Moves the `usual` route by the desk's `shift`, and rehearses it from `data`.

    The best so far is nudged until one succeeds with steps to spare.
    """
    nudges = np.zeros((len(task.route), 3))
    tried: list[tuple[float, np.ndarray, Plan]] = []
    while True:
        # From home, not from the jittered start: the servos make up the difference in a few steps.
        knots = np.vstack([HOME[:JOINTS], move_route(model, task, usual, shift + nudges)])
        candidate = _timed(model, task, knots)
        tried.append((_rehearse(model, copy.copy(data), task, candidate), nudges, candidate))
        merit, nudges, best = max(tried, key=lambda each: each[0])
        if merit >= _AMPLE or len(tried) == REHEARSALS:
            return best
        nudges = nudges + _NUDGE * (rng.normal(size=3) + rng.normal(size=nudges.shape))


def _timed(model: mujoco.MjModel, task: KitchenTask, knots: Float[np.ndarray, "knot 7"]) -> Plan:
    """Straight lines between the knots, each as slow as the route says or the slowest joint needs."""
    scratch = mujoco.MjData(model)

    def gravity(poses: Sequence[np.ndarray] | np.ndarray) -> Float[np.ndarray, "pose arm"]:
        torques = np.zeros((len(poses), model.nv))
        for pose, torque in zip(poses, torques, strict=True):
            scratch.qpos[: len(pose)] = pose
            mujoco.mj_kinematics(model, scratch)
            mujoco.mj_comPos(model, scratch)
            mujoco.mj_rne(model, scratch, 0, torque)
        return torques[:, :ARM]

    moves = np.diff(knots, axis=0)
    load = np.sign(moves) * gravity(knots[1:] - moves / 2)[:, :JOINTS]
    needed = (np.abs(moves) / joint_speeds(model, load)).max(1)
    times = np.cumsum([0, *np.maximum(needed, [waypoint.steps for waypoint in task.route])])
    steps = np.arange(1, _HORIZON + 1)
    path = np.stack([np.interp(steps, times, joint) for joint in knots.T], axis=1)
    openings = np.array([waypoint.opening for waypoint in task.route])
    # At either end of their travel the fingers get a full command. A faint one would leave them where an
    # imitator's small errors put them, and it reads the task's phase off them.
    travel = model.jnt_range[JOINTS, 1]
    openings += SERVO_REACH * ((openings >= travel) * 1.0 - (openings <= 0))
    heading_for = np.searchsorted(times[1:], steps).clip(max=len(openings) - 1)
    path = np.column_stack([path, openings[heading_for], openings[heading_for]])

    # Damping rules these joints, so in one step each covers a fixed share of the way to its target.
    stiffness = model.actuator_gainprm[:, 0]
    gains = 1 / -np.expm1(-stiffness / model.dof_damping[:ARM] / KITCHEN.control_rate)
    return Plan(path + gravity(path) / stiffness / gains, gains)


def _rehearse(model: mujoco.MjModel, data: mujoco.MjData, task: KitchenTask, candidate: Plan) -> float:
    """The count of solved steps, plus how far the joint got as a share of the goal."""
    solved = 0
    for step in range(_HORIZON):
        data.ctrl[:] = servo_targets(data.qpos, candidate.action(step, data.qpos))
        mujoco.mj_step(model, data, SUBSTEPS)
        solved += task.solved(model, data.qpos)
        if solved == _AMPLE:
            break
    return solved + np.clip(data.joint(task.joint).qpos[0] / task.goal, 0, 0.99)
