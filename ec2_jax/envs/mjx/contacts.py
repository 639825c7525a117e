"""Contacts in a fixed number of slots, which go to whichever shapes are nearest.

MJX gives every pair that might ever touch slots of its own, thousands in the Kitchen, and its cost
follows their count. Its own cull compares bounding spheres, by which a table is always near. This
compares oriented boxes, so the whole arm can collide with all the furniture. Capsules' contacts come
from MJX's functions, which it keeps private: hence the exact pin on its version.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float, Int
from mujoco import mjx
from mujoco.mjx._src import constraint, math
from mujoco.mjx._src.collision_convex import capsule_convex
from mujoco.mjx._src.collision_primitive import capsule_capsule
from mujoco.mjx._src.collision_types import FunctionKey

from ec2_jax.envs.mjx import hulls
from ec2_jax.envs.mjx.boxes import CONTACTS, Box, box_contacts
from ec2_jax.envs.mjx.shapes import BOX, CAPSULE, colliding_pairs

_HULL = -1  # A mesh or a cylinder that meets capsules as itself, and the rest as a box.
# From one pair, at most.
_CONTACTS = {(CAPSULE, CAPSULE): 1, (CAPSULE, BOX): 2, (BOX, BOX): CONTACTS, (CAPSULE, _HULL): 1}

Kinds = tuple[int, int]
Near = dict[Kinds, Int[Array, "slot 2"]]


class Budget(NamedTuple):
    """How many pairs of each kind are tested, and how many of their contacts reach the solver."""

    capsule_capsule: int
    capsule_box: int
    box_box: int
    capsule_hull: int  # With none, those pairs are capsules and boxes.
    contacts: int


class Collider:
    def __init__(self, original: mujoco.MjModel, model: mujoco.MjModel, budget: Budget) -> None:
        """`model` is `original` as boxes and capsules."""
        self._model, pairs = model, colliding_pairs(original)
        pairs = np.take_along_axis(pairs, model.geom_type[pairs].argsort(axis=1, kind="stable"), axis=1)
        shapes = model.geom_type[pairs]
        if budget.capsule_hull:
            replaced = (original.geom_type != model.geom_type)[pairs[:, 1]]
            shapes[(shapes == (CAPSULE, BOX)).all(1) & replaced, 1] = _HULL
        groups = {kinds: pairs[(shapes == kinds).all(1)] for kinds in _CONTACTS}
        self._hulls = np.unique(groups[CAPSULE, _HULL][:, 1])
        self._planes = np.array([hulls.bounding_planes(original, model, geom) for geom in self._hulls])
        if sum(map(len, groups.values())) < len(pairs) or model.geom_priority.any():
            raise NotImplementedError("The scene has spheres, ellipsoids, height fields or geom priorities.")
        self._pairs = {kinds: group for kinds, group in groups.items() if len(group)}
        self._slots = {
            kinds: min(len(groups[kinds]), count) for kinds, count in zip(_CONTACTS, budget, strict=False)
        }
        found = sum(_CONTACTS[kinds] * count for kinds, count in self._slots.items())
        # A slot's size is fixed, so all get the largest. Friction that a contact lacks is set to nothing.
        self._dimensions = np.full(min(found, budget.contacts), model.geom_condim[pairs].max())

    def nearest(self, data: mjx.Data) -> Near:
        near = {}
        for kinds, pairs in self._pairs.items():
            _, chosen = jax.lax.top_k(-self._gaps(data, pairs), self._slots[kinds])
            near[kinds] = jnp.asarray(pairs)[chosen]
        return near

    def _gaps(self, data: mjx.Data, pairs: Int[np.ndarray, "pair 2"]) -> Float[Array, "pair"]:
        """A lower bound on each pair's distance: the widest gap along either shape's own axes."""
        size, is_box = self._model.geom_size, self._model.geom_type == BOX
        # A capsule is a box of no width, grown by its radius.
        core = np.where(is_box[:, None], size, size[:, 1:2] * [0, 0, 1])
        radius = np.where(is_box, 0, size[:, 0])
        # Pairs lie along the last axis, which is the one that gets vectorised.
        first, second = (data.geom_xmat.transpose(1, 2, 0)[..., geoms] for geoms in pairs.T)
        offset = data.geom_xpos.T[:, pairs[:, 1]] - data.geom_xpos.T[:, pairs[:, 0]]
        cores = core[pairs].transpose(1, 2, 0)

        def dot(a: Any, b: Any) -> Any:
            return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

        gaps = [
            abs(dot(own[:, axis], offset))
            - cores[side, axis]
            - dot([abs(dot(own[:, axis], other[:, k])) for k in range(3)], cores[1 - side])
            for side, (own, other) in enumerate([(first, second), (second, first)])
            for axis in range(3)
        ]
        return jnp.max(jnp.stack(gaps), 0) - radius[pairs].sum(1)

    def collide(self, model: mjx.Model, data: mjx.Data, near: Near) -> mjx.Data:
        """Keeps the deepest contacts. One that loses its slot sinks until it wins one."""
        found = []
        for kinds, geoms in near.items():
            contacts = self._between(model, data, kinds, geoms)
            found.append((*contacts, jnp.repeat(geoms, _CONTACTS[kinds], axis=0)))
        distance, position, normal, geoms = map(jnp.concatenate, zip(*found, strict=True))
        _, kept = jax.lax.top_k(-distance, len(self._dimensions))
        geoms = geoms[kept]

        rows = constraint.make_efc_type(model, self._dimensions)
        contact = data._impl.contact.replace(
            dist=distance[kept],
            pos=position[kept],
            frame=jax.vmap(math.make_frame)(normal[kept]),
            geom=geoms,
            geom1=geoms[:, 0],
            geom2=geoms[:, 1],
            dim=self._dimensions,
            efc_address=constraint.make_efc_address(model, self._dimensions, rows),
            **self._mixed_parameters(model, geoms),
        )
        return data.replace(
            _impl=data._impl.replace(contact=contact, efc_type=rows, ncon=len(kept), nefc=len(rows))
        )

    def _between(self, model: mjx.Model, data: mjx.Data, kinds: Kinds, geoms: Array) -> tuple[Array, ...]:
        """Distances, positions and normals."""
        if kinds == (BOX, BOX):
            first, second = (
                Box(data.geom_xpos[g], data.geom_xmat[g].mT, model.geom_size[g]) for g in geoms.T
            )
            distance, position, normal = jax.vmap(box_contacts)(
                first, second, model.geom_margin[geoms].sum(1)
            )
            return distance.ravel(), position.reshape(-1, 3), jnp.repeat(normal, CONTACTS, axis=0)
        if _HULL in kinds:
            return jax.vmap(lambda pair: self._against_hull(model, data, *pair))(geoms)
        # MJX reports only shapes that overlap, so the capsule is grown by two margins and then shrunk.
        growth = 2 * self._model.geom_margin.max()
        grown = model.geom_size + growth * np.outer(self._model.geom_type == CAPSULE, [1, 0, 0])
        collider = capsule_convex if BOX in kinds else capsule_capsule
        distance, position, frame = collider(
            model.replace(geom_size=grown), data, FunctionKey(kinds, (-1, -1), 0), geoms
        )
        return distance + growth * kinds.count(CAPSULE), position, frame[:, 0]

    def _against_hull(
        self, model: mjx.Model, data: mjx.Data, capsule: Array, hull: Array
    ) -> tuple[Array, ...]:
        origin, rotation, (radius, length, _) = (
            data.geom_xpos[hull],
            data.geom_xmat[hull],
            model.geom_size[capsule],
        )
        centre, half = data.geom_xpos[capsule] - origin, length * data.geom_xmat[capsule, :, 2]
        planes = jnp.asarray(self._planes)[(hull == self._hulls).argmax()]
        distance, position, normal = hulls.capsule_contact(centre @ rotation, half @ rotation, radius, planes)
        return distance, origin + rotation @ position, rotation @ normal

    def _mixed_parameters(self, model: mjx.Model, geoms: Int[Array, "contact 2"]) -> dict[str, Array]:
        """MuJoCo's rules for two geoms of equal priority."""
        shares = model.geom_solmix[geoms] / model.geom_solmix[geoms].sum(1, keepdims=True)
        friction = model.geom_friction[geoms].max(1)[:, [0, 0, 1, 2, 2]]
        has_friction = jnp.arange(1, 6) < jnp.asarray(self._model.geom_condim)[geoms].max(1, keepdims=True)
        return {
            "includemargin": model.geom_margin[geoms].sum(1),
            "friction": jnp.maximum(friction * has_friction, mujoco.mjMINMU),
            "solref": (shares[..., None] * model.geom_solref[geoms]).sum(1),
            "solreffriction": jnp.zeros((len(geoms), mujoco.mjNREF)),
            "solimp": (shares[..., None] * model.geom_solimp[geoms]).sum(1),
        }
