"""Newton's method on MuJoCo's constraint cost, as in its manual's chapter on computation.

`mjx.solve` finds the same minimum. But under vmap it runs all 50 rounds of every line search, and it
builds an elliptic cone's Hessian as a dense matrix, one contact at a time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float, Int
from mujoco import mjx

_LINE_SEARCH_ROUNDS = 4
_TOLERANCE = 1e-6  # Of the cost that a further step would save, relative to the cost.


class _Iterate(NamedTuple):
    qacc: Float[Array, "dof"]
    saving: Float[Array, ""]
    rounds: Int[Array, ""]


def solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """As `mjx.solve`, for a dense model whose contacts all have one dimension."""
    elliptic = model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    rows = data._impl
    size = int(rows.contact.dim[0])
    plain = rows.nefc - elliptic * rows.ncon * size  # The rows before the cones' each stand alone.
    jacobian, mass = rows.efc_J, mjx.full_m(model, data)

    # A lone row pushes back like a spring, up to these forces: an equality, dry friction, or one way only.
    row = np.arange(plain)
    most = jnp.where(row < rows.ne, jnp.inf, rows.efc_frictionloss[:plain])
    least = jnp.where(row < rows.ne + rows.nf, -most, -jnp.inf)
    stiffness = rows.efc_D[:plain]
    cones = rows.efc_D[plain:].reshape(-1, size), rows.contact.friction[: elliptic * rows.ncon, : size - 1]

    def slopes(residual: Float[Array, "row"]) -> tuple[Array, Array, Array]:
        """The cost's gradient, its curvature along each lone row, and each cone's Hessian."""
        spring = stiffness * residual[:plain]
        gradient, hessians = jax.vmap(_cone, (0, 0, 0, None))(
            residual[plain:].reshape(-1, size), *cones, model.opt.impratio
        )
        curvature = stiffness * ((least < spring) & (spring < most))
        return jnp.concatenate([spring.clip(least, most), gradient.ravel()]), curvature, hessians

    def improve(iterate: _Iterate) -> _Iterate:
        residual = jacobian @ iterate.qacc - rows.efc_aref
        unbalanced = mass @ iterate.qacc - data.qfrc_smooth
        gradient, curvature, hessians = slopes(residual)
        in_cones = (hessians[..., None] * jacobian[plain:].reshape(-1, 1, size, model.nv)).sum(2)
        weighted = jnp.vstack([curvature[:, None] * jacobian[:plain], in_cones.reshape(-1, model.nv)])
        downhill = -(unbalanced + gradient @ jacobian)
        direction = jax.scipy.linalg.solve(mass + jacobian.T @ weighted, downhill, assume_a="pos")

        change, inertia = jacobian @ direction, direction @ mass @ direction
        in_cone = change[plain:].reshape(-1, size)

        def search(bracket: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
            low, length, high = bracket
            gradient, curvature, hessians = slopes(residual + length * change)
            slope = unbalanced @ direction + length * inertia + gradient @ change
            bend = inertia + curvature @ change[:plain] ** 2
            bend += (hessians * in_cone[:, None] * in_cone[..., None]).sum()
            low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
            guess = length - slope / (bend + mujoco.mjMINVAL)
            return (low, jnp.where((low <= guess) & (guess <= high), guess, (low + high) / 2), high), None

        start = jnp.float32(0), jnp.float32(1), jnp.float32(jnp.inf)
        (_, length, _), _ = jax.lax.scan(search, start, length=_LINE_SEARCH_ROUNDS)
        cost = jnp.abs(gradient * residual).sum() + model.stat.meaninertia
        return _Iterate(iterate.qacc + length * direction, downhill @ direction / cost, iterate.rounds + 1)

    qacc = jax.lax.while_loop(
        lambda iterate: (iterate.saving > _TOLERANCE) & (iterate.rounds < model.opt.iterations),
        improve,
        _Iterate(data.qacc_warmstart, jnp.float32(jnp.inf), jnp.int32(0)),
    ).qacc
    # From the motion, not from the springs, whose stiffness would magnify what error is left.
    return data.replace(qacc=qacc, qacc_warmstart=qacc, qfrc_constraint=mass @ qacc - data.qfrc_smooth)


def _cone(
    residual: Float[Array, "size"], stiffness: Float[Array, "size"], friction: Array, impratio: Array
) -> tuple[Float[Array, "size"], Float[Array, "size size"]]:
    """One elliptic contact's gradient and Hessian: it sticks, slides or parts."""
    mu = friction[0] / jnp.sqrt(impratio)
    scale, is_tangent = jnp.append(mu, friction), np.arange(len(residual)) > 0
    normal, tangent = mu * residual[0], scale * residual * is_tangent
    slip = jnp.sqrt((tangent**2).sum() + 1e-30)
    sticks, parts = mu * normal + slip <= 0, normal >= mu * slip

    # Sliding costs weight * gap**2 / 2.
    weight, gap = ~parts * stiffness[0] / (mu**2 * (1 + mu**2)), normal - mu * slip
    heading = scale * tangent / slip
    gap_gradient = jnp.where(is_tangent, -mu * heading, mu)
    gap_hessian = -mu / slip * (jnp.diag(scale**2 * is_tangent) - jnp.outer(heading, heading))
    sliding_hessian = weight * (jnp.outer(gap_gradient, gap_gradient) + ~parts * gap * gap_hessian)
    return (
        jnp.where(sticks, stiffness * residual, weight * gap * gap_gradient),
        jnp.where(sticks, jnp.diag(stiffness), sliding_hessian),
    )
