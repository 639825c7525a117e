"""Simplified visual meshes. At a policy's image size, most of a robot's faces are smaller than a pixel."""

import copy
from pathlib import Path

import fast_simplification
import mujoco
import numpy as np
from jaxtyping import Float, Int

from ec2_jax.storage.cache import cached

# At 128 px: a mesh's faces, then how finely round shapes are cut around and along, and boxes across.
# Larger frames get more, and smaller ones no fewer.
_COUNTS = (1000, 12, 6, 2)


def with_simple_meshes(original: mujoco.MjModel, image_size: int) -> mujoco.MjModel:
    """A copy for uploading to OpenGL only: collisions and inertias keep the original's meshes."""
    model, detail = copy.copy(original), max(image_size / 128, 1)
    quality = model.vis.quality
    limit, quality.numslices, quality.numstacks, quality.numquads = (
        round(count * detail) for count in _COUNTS
    )
    # A textured mesh would lose its coordinates.
    for index in np.flatnonzero((model.mesh_facenum > limit) & (model.mesh_texcoordadr < 0)):
        vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
        normals = model.mesh_normal[model.mesh_normaladr[index] :][: model.mesh_normalnum[index]]
        faces, face_normals = (
            table[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
            for table in (model.mesh_face, model.mesh_facenormal)
        )
        points, triangles = _simplified(vertices, faces, limit)
        # The smaller mesh goes at the start of the larger one's rows.
        vertices[: len(points)], normals[: len(points)] = points, _vertex_normals(points, triangles)
        faces[: len(triangles)] = face_normals[: len(triangles)] = triangles
        model.mesh_facenum[index] = len(triangles)
    return model


def _simplified(
    vertices: Float[np.ndarray, "vertex 3"], faces: Int[np.ndarray, "face 3"], limit: int
) -> tuple[Float[np.ndarray, "point 3"], Int[np.ndarray, "triangle 3"]]:
    with np.load(cached("meshes", _simplify, vertices, faces, limit)) as mesh:
        return mesh["points"], mesh["triangles"]


def _simplify(path: Path, vertices: np.ndarray, faces: np.ndarray, limit: int) -> None:
    points, triangles = _welded(vertices, faces, 2 * limit)
    if len(triangles) > limit:
        # The open edges that remain stay where they are, even if that leaves more faces than the limit.
        points, triangles = fast_simplification.simplify(
            points, triangles, target_count=limit, preserve_border=True
        )
    with path.open("wb") as file:
        np.savez(file, points=points, triangles=triangles)


def _welded(vertices: np.ndarray, faces: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Merges the vertices in each cell of a grid. A robot's patches barely meet, and would shrink apart."""
    scaled = (vertices - vertices.min(0)) / np.ptp(vertices, axis=0).max()
    for side in np.geomspace(200, 2, 90):
        _, cells = np.unique(np.floor(side * scaled) @ (1, 1e3, 1e6), return_inverse=True)
        triangles = cells[faces][(cells[faces] != cells[np.roll(faces, 1, axis=1)]).all(1)]
        least_first = (triangles.argmin(1)[:, None] + np.arange(3)) % 3
        triangles = np.unique(np.take_along_axis(triangles, least_first, axis=1), axis=0)
        if len(triangles) <= limit:
            break
    # Each cell keeps its outermost vertex. Their mean would open a gap between two links.
    outwards = np.argsort(np.linalg.norm(vertices - vertices.mean(0), axis=1), kind="stable")
    points = np.zeros((cells.max() + 1, 3))
    points[cells[outwards]] = vertices[outwards]
    return points, triangles


def _vertex_normals(
    points: Float[np.ndarray, "point 3"], triangles: Int[np.ndarray, "triangle 3"]
) -> Float[np.ndarray, "point 3"]:
    first, second, third = points[triangles.T]
    normals = np.zeros_like(points)
    np.add.at(normals, triangles, np.cross(second - first, third - first)[:, None])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
