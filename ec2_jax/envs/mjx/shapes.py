"""The edits that let MJX collide a scene. They are made to the compiled model, so inertias stay."""

import copy
from collections.abc import Iterator

import mujoco
import numpy as np
import scipy.spatial
from jaxtyping import Int
from mujoco.mjx._src.collision_driver import geom_pairs

from ec2_jax.envs.mjx import hulls

BOX, CAPSULE = int(mujoco.mjtGeom.mjGEOM_BOX), int(mujoco.mjtGeom.mjGEOM_CAPSULE)
_CYLINDER, _MESH, _PLANE = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{n}")) for n in ("CYLINDER", "MESH", "PLANE")
)
_EQUAL_AREA = np.sqrt(np.pi) / 2  # Half the side of a square as large as the unit circle.


def as_boxes_and_capsules(original: mujoco.MjModel) -> mujoco.MjModel:
    """A copy whose colliding cylinders and meshes are replaced."""
    model = copy.copy(original)
    for index in np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist():
        geom = model.geom(index)
        radius, length, _ = geom.size
        if geom.type == _CYLINDER and length > 2 * radius:
            geom.type, geom.size = CAPSULE, (radius, length - radius / 2, 0)
        elif geom.type == _CYLINDER:
            geom.type, geom.size = BOX, (_EQUAL_AREA * radius, _EQUAL_AREA * radius, length)
        elif geom.type == _MESH:
            _fit_to_mesh(model, index)
    return model


def _fit_to_mesh(model: mujoco.MjModel, index: int) -> None:
    """The box or capsule whose extent is nearest the mesh's, over all directions.

    A bounding box would catch on things that the mesh clears.
    """
    geom = model.geom(index)
    vertices, directions = hulls.mesh_vertices(model, index), hulls.directions(500)
    extents = (directions @ vertices.T).max(1)
    # Both extents are linear in the centre and the sizes. MuJoCo lays a mesh's long axis along z.
    terms = {BOX: np.abs(directions), CAPSULE: np.column_stack([np.ones(500), np.abs(directions[:, 2])])}
    fits = {kind: np.linalg.lstsq(np.hstack([directions, own]), extents) for kind, own in terms.items()}
    kind = min(fits, key=lambda kind: fits[kind][1].item())
    centre, sizes = np.split(fits[kind][0], [3])
    if kind == BOX:  # The fit thins a box to make up for its corners. This keeps the mesh's proportions.
        centre, spans = (vertices.min(0) + vertices.max(0)) / 2, np.ptp(vertices, axis=0)
        sizes = spans / 2 * np.cbrt(scipy.spatial.ConvexHull(vertices).volume / spans.prod())
    shift = np.zeros(3)
    mujoco.mju_rotVecQuat(shift, centre, geom.quat)
    geom.type, geom.pos, geom.size = kind, geom.pos + shift, np.pad(sizes, (0, 3 - len(sizes)))


def colliding_pairs(model: mujoco.MjModel) -> Int[np.ndarray, "pair 2"]:
    """The original model's pairs of geoms that may touch, less those that only waste slots."""
    driven = set(model.jnt_bodyid[model.actuator_trnid[:, 0]])
    # What carries an actuator's joint is the robot.
    loose = {body for each in driven for body in _lineage(model, each)}
    loose |= set(model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE])
    loose -= set(np.flatnonzero(model.body_weldid == 0))

    def matters(*geoms: int) -> bool:
        first, second = bodies = model.geom_bodyid[list(geoms)]
        kinds = model.geom_type[list(geoms)]
        if _PLANE in kinds or loose.isdisjoint(model.body_weldid[bodies]):
            return False  # Nothing on the floor can still succeed, and joint limits stop the furniture.
        # The stand-ins of neighbouring links overlap where their meshes do not.
        neighbours = first in [*_lineage(model, second)][:3] or second in [*_lineage(model, first)][:3]
        return not (neighbours and _MESH in kinds)

    return np.array([(first, second) for first, second, _ in geom_pairs(model) if matters(first, second)])


def _lineage(model: mujoco.MjModel, body: int) -> Iterator[int]:
    while body:
        yield body
        body = model.body_parentid[body]
