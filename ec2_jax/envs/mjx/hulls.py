"""A capsule's contact with a mesh or a cylinder itself, where a box's corners would catch on it."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import scipy.spatial
from jaxtyping import Array, Float

_PLANES = 512
_SAMPLES = np.linspace(-1, 1, 9)
_BLEND = 2e-4  # Metres within which planes share the normal, so that it turns smoothly.


def bounding_planes(
    original: mujoco.MjModel, edited: mujoco.MjModel, index: int
) -> Float[np.ndarray, "4 plane"]:
    """Normals and offsets, in the edited geom's frame: the hull's faces, and bevels for its edges."""
    geom = original.geom(index)
    if geom.type == int(mujoco.mjtGeom.mjGEOM_MESH):
        points = mesh_vertices(original, index)
    else:
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        rim = geom.size[0] * np.column_stack([np.cos(angles), np.sin(angles)])
        points = np.vstack([np.column_stack([rim, np.full(48, end * geom.size[1])]) for end in (-1, 1)])
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, geom.quat)
    points = points - (edited.geom_pos[index] - geom.pos) @ rotation.reshape(3, 3)
    faces = np.unique(scipy.spatial.ConvexHull(points).equations[:, :3].round(6), axis=0)
    normals = np.vstack([faces, directions(_PLANES)])[:_PLANES]
    return np.vstack([normals.T, (points @ normals.T).max(0)])


def mesh_vertices(model: mujoco.MjModel, index: int) -> Float[np.ndarray, "vertex 3"]:
    mesh = model.mesh(model.geom_dataid[index])
    return model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]


def directions(count: int) -> Float[np.ndarray, "count 3"]:
    vectors = np.random.default_rng(0).normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def capsule_contact(
    centre: Float[Array, "3"],
    half: Float[Array, "3"],
    radius: Float[Array, ""],
    planes: Float[Array, "4 plane"],
) -> tuple[Float[Array, ""], Float[Array, "3"], Float[Array, "3"]]:
    """In the hull's frame: the distance, the position, and the normal from the capsule to the hull."""
    heights, slopes = centre @ planes[:3] - planes[3], half @ planes[:3]
    # The distance is convex along the capsule, so each round can search around the last one's best.
    along = jnp.zeros(())
    for reach in (1, 1 / 4, 1 / 16):
        tried = (along + reach * _SAMPLES).clip(-1, 1)
        along = tried[(heights + tried[:, None] * slopes).max(1).argmin()]
    gaps = heights + along * slopes
    outward = planes[:3] @ jax.nn.softmax(gaps / _BLEND)
    outward -= (jnp.abs(along) < 1) * (outward @ half) / (half @ half) * half  # A side pushes squarely.
    outward /= jnp.linalg.norm(outward) + 1e-9
    distance = gaps.max() - radius
    return distance, centre + along * half - (radius + distance / 2) * outward, -outward
