"""Contacts between two boxes, much as MuJoCo's C engine finds them.

It keeps every corner of two faces' overlap. MJX keeps four, and a grasp feels the difference.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

CONTACTS = 12  # Both ends of each of a face's four edges, and the other face's corners.
_APART = 1.0  # The distance of a contact that does not exist.
_CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
_TIE = 2e-7  # Metres: float32's rounding.
_NEARLY_A_FACE = 0.99  # Such an edge's single contact would make a resting box rock.


class Box(NamedTuple):
    centre: Float[Array, "3"]
    axes: Float[Array, "3 3"]  # One in each row.
    size: Float[Array, "3"]


def box_contacts(
    first: Box, second: Box, margin: Array
) -> tuple[Float[Array, "12"], Float[Array, "12 3"], Float[Array, "3"]]:
    """Distances, positions, and the normal from the first box to the second."""
    crossed = jnp.cross(first.axes[:, None], second.axes).reshape(9, 3)
    lengths = jnp.linalg.norm(crossed, axis=1, keepdims=True)
    normals = jnp.vstack([first.axes, second.axes, crossed / jnp.maximum(lengths, 1e-6)])
    offsets = _dot(normals, second.centre - first.centre)
    gaps = jnp.abs(offsets) - sum(
        _dot(jnp.abs(_dot(normals[:, None], b.axes)), b.size) for b in (first, second)
    )
    normals *= jnp.where(offsets < 0, -1, 1)[:, None]
    face, edge = gaps[:6].argmax(), 6 + jnp.where(lengths[:, 0] > 1e-3, gaps[6:], -jnp.inf).argmax()

    own, other = jax.tree.map(lambda a, b: jnp.where(face < 3, a, b), (first, second), (second, first))
    distances, positions = _face_contacts(own, other, face % 3, jnp.where(face < 3, 1, -1) * normals[face])
    tilted = gaps[edge] > gaps[face] + _TIE
    on_edge = tilted & (_dot(normals[edge], normals[face]) < _NEARLY_A_FACE)
    crossing = _edge_contact(first, second, *jnp.divmod(edge - 6, 3), normals[edge])
    distances = jnp.where(on_edge, jnp.full(CONTACTS, _APART).at[0].set(gaps[edge]), distances)
    return (
        jnp.where(gaps[face] > margin, _APART, distances),
        jnp.where(on_edge, crossing, positions),
        normals[jnp.where(tilted, edge, face)],
    )


def _face_contacts(own: Box, other: Box, axis: Array, normal: Array) -> tuple[Array, Array]:
    """Clips the face of `other` that looks most nearly at `own`'s to the sides of that one."""
    sideways = (axis + np.array([1, 2])) % 3
    frame, limits = jnp.vstack([own.axes[sideways], normal]), own.size[sideways]
    origin = own.centre + own.size[axis] * normal
    spans = _dot((other.size[:, None] * other.axes)[:, None], frame)
    facing = jnp.abs(_dot(other.axes, normal)).argmax()
    centre = _dot(frame, other.centre - origin) - jnp.sign(spans[facing, 2]) * spans[facing]
    u, v = spans[(facing + 1) % 3], spans[(facing + 2) % 3]

    starts = centre + _CORNERS[:, :1] * u + _CORNERS[:, 1:] * v
    edges = jnp.roll(starts, -1, axis=0) - starts
    rates = jnp.where(jnp.abs(edges[:, :2]) < 1e-9, 1e-9, edges[:, :2])
    crossings = (jnp.stack([-limits, limits])[:, None] - starts[:, :2]) / rates
    enters, leaves = crossings.min(0).max(1).clip(min=0), crossings.max(0).min(1).clip(max=1)

    x, y = (_CORNERS * limits - centre[:2]).T
    along_u, along_v = jnp.stack([x * v[1] - y * v[0], y * u[0] - x * u[1]]) / (u[0] * v[1] - u[1] * v[0])
    corners = centre + along_u[:, None] * u + along_v[:, None] * v

    points = jnp.vstack([starts + enters[:, None] * edges, starts + leaves[:, None] * edges, corners])
    covered = jnp.maximum(jnp.abs(along_u), jnp.abs(along_v)) < 1
    exists = jnp.concatenate([enters <= leaves, (enters <= leaves) & (leaves < 1), covered])
    midway = points * np.array([1, 1, 0.5])
    return jnp.where(exists, points[:, 2], _APART), origin + _dot(midway[:, None], frame.T)


def _edge_contact(first: Box, second: Box, first_axis: Array, second_axis: Array, normal: Array) -> Array:
    """Midway between the two edges' nearest points."""

    def edge(box: Box, axis: Array, towards: Array) -> tuple[Array, Array]:
        reach = jnp.sign(_dot(box.axes, towards)) * box.size * (np.arange(3) != axis)
        return box.centre + _dot(box.axes.T, reach), box.axes[axis]

    (start, along), (other, across) = edge(first, first_axis, normal), edge(second, second_axis, -normal)
    cosine, offset = _dot(along, across), other - start
    distance = (_dot(offset, along) - cosine * _dot(offset, across)) / jnp.maximum(1 - cosine**2, 1e-9)
    limit = first.size[first_axis]
    return start + distance.clip(-limit, limit) * along + _dot(offset, normal) / 2 * normal


def _dot(a: Array, b: Array) -> Array:
    """Spelled out, so that it fuses with its neighbours instead of calling a matmul."""
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]
