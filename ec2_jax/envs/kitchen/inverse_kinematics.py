"""Joint positions for all of a route's waypoints at once.

Time is short, so each pose must lie within the joints' speed of the one before. Solving them one by
one would strand the arm.
"""

import copy

import mujoco
import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Float

from ec2_jax.envs.kitchen.tasks import KITCHEN, KitchenTask

JOINTS = 7
_TIP = 0.035  # Metres from the `end_effector` site to the fingertips.
_SPEEDING = 1.0  # The cost of each step by which a joint is late.
_MOTION = 0.3  # A small cost on all motion settles the arm's spare freedom.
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


def solve_route(
    model: mujoco.MjModel, data: mujoco.MjData, task: KitchenTask, nudges: Float[np.ndarray, "waypoint 3"]
) -> Float[np.ndarray, "waypoint+1 7"]:
    """The present joint positions, then each waypoint's."""
    scratch, start, count = copy.copy(data), data.qpos[:JOINTS], len(task.route)
    wanted, weights = _wanted_poses(model, scratch, task, nudges)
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

    low, high = np.tile(model.jnt_range[:JOINTS].T, count)
    bounds = low + _LIMIT_MARGIN, high - _LIMIT_MARGIN
    # SciPy asks for the Jacobian only at the point whose residuals it has just been given.
    solution = scipy.optimize.least_squares(
        residuals, starts.clip(*bounds), lambda _: jacobian, bounds, ftol=1e-4, max_nfev=80
    )
    return np.vstack([start, solution.x.reshape(count, JOINTS)])


def _wanted_poses(
    model: mujoco.MjModel, scratch: mujoco.MjData, task: KitchenTask, nudges: Float[np.ndarray, "waypoint 3"]
) -> tuple[Float[np.ndarray, "waypoint 3 3"], Float[np.ndarray, "waypoint 3"]]:
    """The route in the world's frame, in `hand_pose`'s layout, and the weight of each vector."""
    part = scratch.body(model.joint(task.joint).bodyid[0])
    poses, weights = [], []
    for waypoint, nudge in zip(task.route, nudges, strict=True):
        scratch.joint(task.joint).qpos = waypoint.at
        mujoco.mj_kinematics(model, scratch)
        rotation, directions = part.xmat.reshape(3, 3), (waypoint.pointing, waypoint.across)
        units = [rotation @ each / np.linalg.norm(each) if each else np.zeros(3) for each in directions]
        poses.append([part.xpos + rotation @ (waypoint.tip + nudge), *units])
        weights.append([1 / waypoint.slack, *(1 / waypoint.cone if each else 0 for each in directions)])
    return np.array(poses), np.array(weights)
