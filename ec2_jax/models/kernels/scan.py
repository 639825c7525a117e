"""A scan over positions that is cheap to differentiate.

JAX's own gradient of a scan would store the key-value cache at every position, and add to every
weight's gradient there. This one stores only the matmuls' outputs, replays the rest on the way
back, and finds each weight's gradient by one matmul at the end.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ec2_jax.models.kernels.matmuls import Affine, operand, times, weight_gradients

# (layers, carry, memory, input) -> (carry, memory, output)
Step = Callable[[Any, Any, Any, Any], tuple[Any, Any, Any]]


def scan(step: Step, layers: Any, carry: Any, memory: Any, inputs: Any, batch: int) -> tuple[Any, Any]:
    """Scans `step` over `inputs`. Returns the last carry and the stacked outputs.

    `layers` is a tree of weights, and `step` calls each `Affine` in it once, on one position. The
    other leaves end in a batch axis of 1. `memory` is append-only: a step must give the same
    result whatever later steps have written there.
    """
    parts, structure = jax.tree.flatten(layers, is_leaf=lambda part: isinstance(part, Affine))
    affines = {place: part for place, part in enumerate(parts) if isinstance(part, Affine)}
    # A copy per example, or summing its gradient would make the devices wait at every position.
    others = {place: jnp.repeat(x, batch, -1) for place, x in enumerate(parts) if place not in affines}

    def run(apply: Callable[[int, Array], Array], others: Any, *arguments: Any) -> Any:
        own = others | {place: functools.partial(apply, place) for place in affines}
        return step(jax.tree.unflatten(structure, [own[place] for place in range(len(parts))]), *arguments)

    return _scan(run, affines, others, carry, memory, inputs)


def _forward(run: Any, affines: dict[int, Affine], others: Any, carry: Any, memory: Any, inputs: Any) -> Any:
    transposed = {place: operand(layer.kernel).T for place, layer in affines.items()}

    def body(state: Any, x: Any) -> Any:
        products = {}

        def apply(place: int, x: Array) -> Array:
            products[place] = times(transposed[place], x) + affines[place].bias[:, None, None]
            return products[place]

        carry, memory, output = run(apply, others, *state, x)
        return (carry, memory), (output, state[0], products)

    (carry, memory), (outputs, carries, products) = jax.lax.scan(body, (carry, memory), inputs)
    return (carry, outputs), (affines, others, memory, inputs, carries, products)


def _backward(run: Any, saved: Any, gradients: Any) -> Any:
    affines, others, memory, inputs, carries, products = saved
    kernels = {place: operand(layer.kernel) for place, layer in affines.items()}
    steps, _, _, batch = next(iter(products.values())).shape

    def replay(products: Any, *arguments: Any) -> Any:
        seen = {}

        def apply(place: int, x: Array) -> Array:
            seen[place] = x
            return _known(kernels[place], x, products[place])

        return run(apply, *arguments), seen

    def body(state: Any, sliced: Any) -> Any:
        (d_others, d_carry, d_memory, tapes), (position, products, carry, x, d_output) = state, sliced
        _, pull, seen = jax.vjp(replay, products, others, carry, memory, x, has_aux=True)
        d_products, d_own, d_carry, d_memory, d_x = pull((d_carry, d_memory, d_output))
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=position, axis=1)
        tapes = jax.tree.map(write, tapes, {place: (seen[place], d_products[place]) for place in seen})
        d_x = jax.tree.map(lambda d: None if d.dtype == jax.dtypes.float0 else d, d_x)
        return (jax.tree.map(jnp.add, d_others, d_own), d_carry, d_memory, tapes), d_x

    d_others, d_memory = jax.tree.map(jnp.zeros_like, (others, memory))
    tapes = {
        place: tuple(jnp.zeros((size, steps, batch)) for size in x.shape) for place, x in kernels.items()
    }
    (d_others, d_carry, d_memory, tapes), d_inputs = jax.lax.scan(
        body,
        (d_others, gradients[0], d_memory, tapes),
        (jnp.arange(steps), products, carries, inputs, gradients[1]),
        reverse=True,
    )
    d_affines = {place: weight_gradients(*tape) for place, tape in tapes.items()}
    return d_affines, d_others, d_carry, d_memory, d_inputs


_scan = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0,))
_scan.defvjp(_forward, _backward)

# A product that is already known. Its gradient goes on to `x`, and is also reported as the product's own.
_known = jax.custom_vjp(lambda kernel, x, product: product)
_known.defvjp(
    lambda kernel, x, product: (product, kernel),
    lambda kernel, gradient: (None, times(kernel, gradient), gradient),
)
