"""Joint positions for all of a route's waypoints at once.

Time is short, so each pose must lie within the joints' speed of the one before. Solving them one by
one would strand the arm. An episode then moves that one solution to its own desk: solved afresh, each
would hold the arm its own way, and ten of them would be too unlike to learn from.
"""

import copy

import mujoco
import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Float

from ec2_jax.envs.kitchen.tasks import KITCHEN, KitchenTask

Knots = Float[np.ndarray, "waypoint 7"]

JOINTS = 7
_TIP = 0.035  # Metres from the `end_effector` site to the fingertips.
_SPEEDING = 1.0  # The cost of each step by which a joint is late.
_MOTION = 0.3  # A small cost on all motion settles the arm's spare freedom.
_POSTURE = 2.0  # The cost of each radian by which a moved route leaves the usual one.
_LIMIT_MARGIN = 0.01


def joint_speeds(model: mujoco.MjModel, load: np.ndarray | float = 0.0) -> Float[np.ndarray, "*knot 7"]:
    """Radians a step, with the servos at their force limit against damping and a `load` torque."""
    force = model.actuator_forcerange[:JOINTS, 1] - load
    return force / model.dof_damping[:JOINTS] / KITCHEN.control_rate


def hand_pose(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """The tip's position, the pointing direction and the fingers' axis, and their Jacobians."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    site = data.site("end_effector")
    _, across, pointing = site.xmat.reshape(3, 3).T
    tip = site.xpos + _TIP * pointing
    moving, turning = np.zeros((2, 3, model.nv))
    mujoco.mj_jac(model, data, moving, turning, tip, model.site_bodyid[site.id])
    directions = np.stack([pointing, across])
    turned = np.cross(turning.T[None, :JOINTS], directions[:, None]).swapaxes(1, 2)
    return np.vstack([tip, directions]), np.concatenate([moving[None, :, :JOINTS], turned])


def solve_route(model: mujoco.MjModel, data: mujoco.MjData, task: KitchenTask) -> Knots:
    """From the present joint positions."""
    scratch, start, count = copy.copy(data), data.qpos[:JOINTS], len(task.route)
    wanted, weights = _wanted_poses(model, scratch, task), _weights(task)
    steps = np.repeat([waypoint.steps for waypoint in task.route], JOINTS)
    # Maps the knots to the steps that each joint needs for each move.
    timing = (np.eye(count * JOINTS) - np.eye(count * JOINTS, k=-JOINTS)) / np.tile(
        joint_speeds(model), count
    )
    starts = np.tile(start, count)
    jacobian = np.empty(0)

    def residuals(knots: np.ndarray) -> np.ndarray:
        nonlocal jacobian
        misses, slopes = [], []
        for knot, target, weight in zip(knots.reshape(count, JOINTS), wanted, weights, strict=True):
            scratch.qpos[:JOINTS] = knot
            pose, slope = hand_pose(model, scratch)
            misses.append((weight[:, None] * (pose - target)).ravel())
            slopes.append((weight[:, None, None] * slope).reshape(-1, JOINTS))
        needed = timing @ (knots - starts)
        late, effort = needed - np.clip(needed, -steps, steps), _MOTION / np.sqrt(steps)
        jacobian = np.vstack(
            [
                scipy.linalg.block_diag(*slopes),
                _SPEEDING * (late != 0)[:, None] * timing,
                effort[:, None] * timing,
            ]
        )
        return np.concatenate([*misses, _SPEEDING * late, effort * needed])

    bounds = np.tile(_limits(model), count)
    # SciPy asks for the Jacobian only at the point whose residuals it has just been given.
    solution = scipy.optimize.least_squares(
        residuals, starts.clip(*bounds), lambda _: jacobian, bounds, ftol=1e-4, max_nfev=80
    )
    return solution.x.reshape(count, JOINTS)


def move_route(
    model: mujoco.MjModel, task: KitchenTask, knots: Knots, shifts: Float[np.ndarray, "waypoint 3"]
) -> Knots:
    """The joint positions nearest to `knots` that move the hand by `shifts` without turning it."""
    scratch = mujoco.MjData(model)

    def pose_at(joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scratch.qpos[:JOINTS] = joints
        return hand_pose(model, scratch)

    def move(knot: np.ndarray, shift: np.ndarray, weight: np.ndarray) -> np.ndarray:
        target = pose_at(knot)[0] + np.outer((1, 0, 0), shift)
        return scipy.optimize.least_squares(
            lambda q: np.append(weight[:, None] * (pose_at(q)[0] - target), _POSTURE * (q - knot)),
            knot,
            lambda q: np.vstack([*(weight[:, None, None] * pose_at(q)[1]), _POSTURE * np.eye(JOINTS)]),
            _limits(model),
            ftol=1e-4,
        ).x

    return np.array(list(map(move, knots, shifts, _weights(task))))


def _limits(model: mujoco.MjModel) -> Float[np.ndarray, "2 7"]:
    low, high = model.jnt_range[:JOINTS].T
    return np.stack([low + _LIMIT_MARGIN, high - _LIMIT_MARGIN])


def _weights(task: KitchenTask) -> Float[np.ndarray, "waypoint 3"]:
    """Of each of `hand_pose`'s vectors."""
    return np.array(
        [
            [
                1 / waypoint.slack,
                *(bool(each) / waypoint.cone for each in (waypoint.pointing, waypoint.across)),
            ]
            for waypoint in task.route
        ]
    )


def _wanted_poses(
    model: mujoco.MjModel, scratch: mujoco.MjData, task: KitchenTask
) -> Float[np.ndarray, "waypoint 3 3"]:
    """The route in the world's frame, in `hand_pose`'s layout."""
    part = scratch.body(model.joint(task.joint).bodyid[0])
    poses = []
    for waypoint in task.route:
        scratch.joint(task.joint).qpos = waypoint.at
        mujoco.mj_kinematics(model, scratch)
        rotation, directions = part.xmat.reshape(3, 3), (waypoint.pointing, waypoint.across)
        units = [rotation @ each / np.linalg.norm(each) if each else np.zeros(3) for each in directions]
        poses.append([part.xpos + rotation @ waypoint.tip, *units])
    return np.array(poses)
