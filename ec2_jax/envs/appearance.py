"""How the rasteriser shows a scene's moving parts, restated for a ray tracer."""

import mujoco
import numpy as np
from jaxtyping import Float

from ec2_jax.envs.meshes import with_simple_meshes

_HIDDEN_GROUP = 5
_EVERY = 7  # Of a texture's pixels, for its mean.
_UNSET = (0.5, 0.5, 0.5, 1.0)  # A geom with this colour takes its material's.


def moving_parts(model: mujoco.MjModel, image_size: int) -> mujoco.MjModel:
    """A copy with the rasteriser's meshes, in which all else is hidden."""
    drawn = with_simple_meshes(model, image_size)
    fixed = model.body_weldid[model.geom_bodyid] == 0
    drawn.geom_group[fixed | (tints(model)[:, 3] == 0)] = _HIDDEN_GROUP
    # Warp reads on to the next mesh's first face, so the rows that simplifying left over lose their area.
    for first, kept, had in zip(model.mesh_faceadr, drawn.mesh_facenum, model.mesh_facenum, strict=True):
        drawn.mesh_face[first + kept : first + had] = 0
    return drawn


def tints(model: mujoco.MjModel) -> Float[np.ndarray, "geom 4"]:
    """Each geom's opacity, after its texture's mean colour: from afar, that is all that a mipmap shows."""
    found = np.ones((model.ngeom, 4), np.float32)
    for tint, rgba, material in zip(found, model.geom_rgba, model.geom_matid, strict=True):
        inherits = material >= 0 and tuple(rgba) == _UNSET
        tint[3] = (model.mat_rgba[material] if inherits else rgba)[3]
        if material >= 0 and (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
            channels = model.tex_nchannel[texture]
            count = model.tex_width[texture] * model.tex_height[texture] * channels
            pixels = model.tex_data[model.tex_adr[texture] :][:count].reshape(-1, channels)
            tint[:3] = pixels[::_EVERY, :3].mean(0) / 255
    return found
