"""Forward kinematics for all bodies at once.

MJX's own unrolls the tree level by level. XLA fuses that chain on a CPU into loops that recompute
every parent for every child, and a step takes a thousand times longer.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array
from mujoco import mjx
from mujoco.mjx._src import math

_FREE, _BALL, _SLIDE, _HINGE = range(4)  # mjtJoint's order.
_multiply, _rotate, _to_matrix = map(jax.vmap, (math.quat_mul, math.rotate, math.quat_to_mat))

Poses = tuple[Array, Array]  # Positions and quaternions.


def kinematics(source: mujoco.MjModel, model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """As `mjx.kinematics`. `source` is the model that `model` was made from."""
    if source.body_jntnum.max() > 1 or _BALL in source.jnt_type:
        raise NotImplementedError("The scene has a ball joint, or two joints on one body.")
    ancestors = [source.body_parentid]
    while ancestors[-1].any():
        ancestors.append(ancestors[-1][ancestors[-1]])

    # Each round doubles the length of the chain that a body's pose spans.
    def extend(poses: Poses, ancestor: Array) -> tuple[Poses, None]:
        return _compose((poses[0][ancestor], poses[1][ancestor]), poses), None

    (xpos, xquat), _ = jax.lax.scan(extend, _local_poses(source, model, data), jnp.stack(ancestors[:-1]))

    def attached(name: str, bodies: np.ndarray, position: Array, quaternion: Array) -> dict[str, Array]:
        position, quaternion = _compose((xpos[bodies], xquat[bodies]), (position, quaternion))
        return {f"{name}pos": position, f"{name}mat": _to_matrix(quaternion)}

    jointed = source.jnt_bodyid
    return data.replace(
        xpos=xpos,
        xquat=xquat,
        xmat=_to_matrix(xquat),
        xanchor=xpos[jointed] + _rotate(model.jnt_pos, xquat[jointed]),
        xaxis=_rotate(model.jnt_axis, xquat[jointed]),
        **attached("xi", np.arange(source.nbody), model.body_ipos, model.body_iquat),
        **attached("geom_x", source.geom_bodyid, model.geom_pos, model.geom_quat),
        **attached("site_x", source.site_bodyid, model.site_pos, model.site_quat),
    )


def _local_poses(source: mujoco.MjModel, model: mjx.Model, data: mjx.Data) -> Poses:
    """Each body's pose in its parent's frame."""
    kinds, addresses, bodies = source.jnt_type, source.jnt_qposadr, source.jnt_bodyid
    values = (data.qpos - model.qpos0)[addresses]
    turn = jax.vmap(math.axis_angle_to_quat)(model.jnt_axis, values * (kinds == _HINGE))
    shift = (
        model.jnt_axis * (values * (kinds == _SLIDE))[:, None] + model.jnt_pos - _rotate(model.jnt_pos, turn)
    )
    moved = _compose((model.body_pos[bodies], model.body_quat[bodies]), (shift, turn))

    # Free and mocap bodies hang from the world, and their state is their pose.
    free = data.qpos[addresses[kinds == _FREE, None] + np.arange(7)]
    loose = np.concatenate([bodies[kinds == _FREE], np.flatnonzero(source.body_mocapid >= 0)])
    position, quaternion = (
        jnp.vstack([free[:, :3], data.mocap_pos]),
        jnp.vstack([free[:, 3:], data.mocap_quat]),
    )
    return (
        model.body_pos.at[bodies].set(moved[0]).at[loose].set(position),
        model.body_quat.at[bodies].set(moved[1]).at[loose].set(jax.vmap(math.normalize)(quaternion)),
    )


def _compose(outer: Poses, inner: Poses) -> Poses:
    return outer[0] + _rotate(inner[0], outer[1]), _multiply(outer[1], inner[1])
