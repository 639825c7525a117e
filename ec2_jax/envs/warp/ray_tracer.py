"""Warp's ray tracer draws the moving parts, over the rasteriser's picture of the rest.

Policies are fitted on the rasteriser's pictures. Warp has no mipmaps, lays cube textures on flat, and
clips the light after the texture instead of before it, so its own table is grainy and too bright.
"""

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float, UInt8
from mujoco import mjx

from ec2_jax.envs.appearance import moving_parts, tints
from ec2_jax.envs.cameras import FIELD_OF_VIEW
from ec2_jax.envs.setup import Scenery


class RayTracer:
    def __init__(self, model: mujoco.MjModel, image_size: int, episodes: int, device: str) -> None:
        drawn = moving_parts(model, image_size)
        drawn.cam_fovy[0] = FIELD_OF_VIEW  # The scene's first camera stands in for the episode's.
        drawn.vis.map.zfar = 0  # No limit. It is compiled in, and scenes can then share a kernel.
        self._size, self._normals = image_size, drawn.mesh_normal.astype(np.float32)
        self._tints: Float[np.ndarray, "geom 4"] = tints(model)
        self._context = mjx.create_render_context(
            drawn,
            episodes,
            [device],
            cam_active=[0],
            cam_res=(image_size, image_size),
            render_rgb=True,
            render_depth=True,
            render_seg=True,
            use_textures=False,
        )

    def draw(self, model: mjx.Model, data: mjx.Data, scenery: Scenery) -> UInt8[Array, "size size 3"]:
        """One episode, under a `vmap` over all of them. `data` has been through the kinematics."""
        context, square = self._context.pytree(), (self._size, self._size)
        orientation = scenery.camera_axes.T * np.array([1, 1, -1])  # MuJoCo's cameras look down -z.
        data = data.tree_replace(
            {
                "cam_xpos": data.cam_xpos.at[0].set(scenery.camera_position),
                "cam_xmat": data.cam_xmat.at[0].set(orientation),
                "_impl.light_xpos": scenery.light_xpos,
                "_impl.light_xdir": scenery.light_xdir,
            }
        )
        model = model.replace(mesh_normal=self._normals)
        data = mjx.refit_bvh(model, data, context)
        packed, depth, segments, _ = mjx.render_with_segmentation(model, data, context)
        geoms = mjx.get_segmentation(context, 0, segments).reshape(square)
        lit = 255 * mjx.get_rgb(context, 0, packed).reshape(*square, 3)
        tint = jnp.asarray(self._tints)[geoms]
        in_front = (geoms >= 0) & (depth.reshape(square) < scenery.depth)
        opacity = tint[..., 3:] * in_front[..., None]
        return jnp.rint(opacity * lit * tint[..., :3] + (1 - opacity) * scenery.pixels).astype(np.uint8)
