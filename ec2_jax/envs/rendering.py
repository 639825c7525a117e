"""Frames from MuJoCo's rasteriser, with shadows, reflections and multisampling off."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float, UInt8

from ec2_jax.envs.cameras import FIELD_OF_VIEW, Camera
from ec2_jax.envs.gl import gl_context
from ec2_jax.envs.meshes import with_simple_meshes
from ec2_jax.envs.setup import Scenery
from ec2_jax.envs.staging import Staging

_HIDDEN_GROUP = 5
_MARKER_RADIUS = 0.02
_MARKER_COLOUR = np.array([0.0, 0.8, 0.0])


class Layer(NamedTuple):
    """Bottom row first, as OpenGL gives it."""

    pixels: UInt8[np.ndarray, "size size 3"]
    depth: Float[np.ndarray, "size size"]


class Renderer:
    """Draws one model from joint positions alone, so that looking never disturbs the physics."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        gl_context()
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        model.vis.global_.fovy = FIELD_OF_VIEW
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        self._model, self._size = model, size
        self._data = mujoco.MjData(model)
        self._groups = model.geom_group.copy()
        self._context = mujoco.MjrContext(with_simple_meshes(model, size), mujoco.mjtFontScale.mjFONTSCALE_50)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 16)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = False  # Upstream's sites include the goal markers.
        self._fixed = model.body_weldid[model.geom_bodyid] == 0
        every = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, self._data, self._options, None, mujoco.MjvCamera(), every, self._scene)
        self._has_glass = any(geom.rgba[3] < 1 for geom in self._scene.geoms[: self._scene.ngeom])

    def backdrop(self, staging: Staging) -> Layer | None:
        """What no joint moves, for `render` to reuse. None if there is glass, which blends with the rest."""
        if self._has_glass:
            return None
        self._compose(self._model.qpos0, staging, None, ~self._fixed)
        return self._draw(sky=True)

    def scenery(self, staging: Staging) -> Scenery:
        """The backdrop, for another renderer to draw the moving parts over."""
        model, data, camera = self._model, self._data, staging.camera
        self._compose(model.qpos0, staging, None, ~self._fixed)
        pixels, buffer = (each[::-1] for each in self._draw(sky=True))
        near, far = (model.stat.extent * each for each in (model.vis.map.znear, model.vis.map.zfar))
        depth = near / (1 - buffer.astype(float) * (1 - near / far))
        places = data.geom_xpos, data.light_xpos, data.light_xdir, camera.position, camera.axes
        return Scenery._make([*(np.array(each, np.float32) for each in places), pixels, np.float32(depth)])

    def render(
        self,
        qpos: Float[np.ndarray, "joint"],
        staging: Staging,
        marker: Float[np.ndarray, "3"] | None,
        backdrop: Layer | None = None,
    ) -> UInt8[np.ndarray, "size size 3"]:
        self._compose(qpos, staging, marker, self._fixed & bool(backdrop))
        pixels, depth = self._draw(sky=not backdrop)
        if backdrop:
            near, pixels = pixels, backdrop.pixels.copy()
            nearer = np.nonzero(depth < backdrop.depth)
            pixels[nearer] = near[nearer]
        return pixels[::-1].copy()

    def _compose(
        self, qpos: np.ndarray, staging: Staging, marker: np.ndarray | None, hidden: np.ndarray
    ) -> None:
        model, data, scene, camera = self._model, self._data, self._scene, staging.camera
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)

        view, planes = free_camera(camera)
        model.geom_group[self._out_of_view(camera, planes) | hidden] = _HIDDEN_GROUP
        for body in camera.sees_through:
            model.geom_group[model.geom_bodyid == model.body(body).id] = _HIDDEN_GROUP
        mujoco.mjv_updateScene(model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        model.geom_group[:] = self._groups
        if (staging.light != 1).any():
            for lamp in scene.lights[: scene.nlight]:
                for part in (lamp.ambient, lamp.diffuse, lamp.specular):
                    part *= staging.light
        if marker is not None:
            self._add(mujoco.mjtGeom.mjGEOM_SPHERE, marker, _MARKER_RADIUS, _MARKER_COLOUR)
        if staging.distractor:
            self._add(mujoco.mjtGeom.mjGEOM_BOX, *staging.distractor)

    def _add(self, shape: int, position: np.ndarray, size: float, colour: np.ndarray) -> None:
        geom, rgba = self._scene.geoms[self._scene.ngeom], np.array([*colour, 1], np.float32)
        mujoco.mjv_initGeom(geom, shape, np.full(3, size), position, np.eye(3).ravel(), rgba)
        self._scene.ngeom += 1

    def _draw(self, sky: bool) -> Layer:
        size = self._size
        layer = Layer(np.empty((size, size, 3), np.uint8), np.empty((size, size), np.float32))
        viewport = mujoco.MjrRect(0, 0, size, size)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = sky
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(*layer, viewport, self._context)
        return layer

    def _out_of_view(self, camera: Camera, planes: Float[np.ndarray, "4 3"]) -> np.ndarray:
        """Meshes wholly outside the view. Most of the robot is, and its faces cost half a frame."""
        centres, half_sizes = self._model.geom_aabb[:, None, :3], self._model.geom_aabb[:, None, 3:]
        normals = planes @ self._data.geom_xmat.reshape(-1, 3, 3)  # In each geom's own frame.
        reach = (normals * centres + np.abs(normals) * half_sizes).sum(-1)
        inside_by = (self._data.geom_xpos - camera.position) @ planes.T + reach
        return (inside_by < 0).any(1) & (self._model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)


@functools.lru_cache(maxsize=1024)  # Under the `camera` perturbation each episode has its own.
def free_camera(camera: Camera) -> tuple[mujoco.MjvCamera, Float[np.ndarray, "4 3"]]:
    """The camera in MuJoCo's terms, and the inward normals of its four sides."""
    right, up, forward = camera.axes
    view = mujoco.MjvCamera()
    view.lookat[:] = camera.target
    view.distance = np.linalg.norm(np.subtract(camera.target, camera.position))
    view.azimuth = np.degrees(np.arctan2(forward[1], forward[0]))
    view.elevation = np.degrees(np.arcsin(forward[2]))
    spread = np.tan(np.radians(FIELD_OF_VIEW / 2)) * forward
    return view, np.stack([spread + right, spread - right, spread + up, spread - up])
