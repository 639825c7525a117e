"""The compiled part of training: the first state, and several steps in one dispatch."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from ec2_jax.config import TrainingConfig
from ec2_jax.runtime.compiling import hasty_jit, tuned_jit
from ec2_jax.runtime.mesh import Placement
from ec2_jax.runtime.precision import resolved


class State(NamedTuple):
    params: Any
    constants: Any  # Saved with the parameters, and never trained.
    optimiser: Any


def initial_state(module: nn.Module, config: TrainingConfig, constants: Any, batch: Any, key: Array) -> State:
    _, variables = module.apply(
        {"constants": constants}, batch, key, jnp.zeros(()), method="loss", mutable=True, rngs={"params": key}
    )
    params = variables.get("params", {})
    return State(params, variables["constants"], _optimiser(config).init(params))


def advance(
    module: nn.Module,
    config: TrainingConfig,
    placement: Placement,
    state: State,
    batches: Any,
    steps: Int[Array, "step"],
    key: Array,
) -> tuple[State, dict[str, Array]]:
    """Returns the steps' mean metrics."""

    def loss(params: Any, batch: Any, step: Array) -> Any:
        # Sharded parameters are gathered once a step, so that the activations stay split by batch.
        variables = jax.lax.with_sharding_constraint(
            {"params": params, "constants": state.constants}, placement.replicated
        )
        return module.apply(
            variables, batch, jax.random.fold_in(key, step), step / config.steps, method="loss"
        )

    def update(carry: tuple[Any, Any], inputs: tuple[Any, Array]) -> tuple[tuple[Any, Any], dict[str, Array]]:
        params, optimiser = carry
        with jax.default_matmul_precision(precision(config)):
            (value, metrics), gradients = jax.value_and_grad(loss, has_aux=True)(params, *inputs)
        gradients = jax.lax.with_sharding_constraint(gradients, placement.of_state(gradients))
        updates, optimiser = _optimiser(config).update(gradients, optimiser, params)
        return (optax.apply_updates(params, updates), optimiser), {"loss": value, **metrics}

    (params, optimiser), metrics = jax.lax.scan(update, (state.params, state.optimiser), (batches, steps))
    # The norm shows a NaN from the last update, which no loss has met yet.
    metrics = jax.tree.map(jnp.mean, metrics) | {"parameter_norm": optax.tree.norm(params)}
    state = State(params, state.constants, optimiser)
    return jax.lax.with_sharding_constraint(
        (state, metrics), (placement.of_state(state), placement.replicated)
    )


def compiled_initial_state() -> Any:
    return hasty_jit(initial_state, static_argnums=(0, 1))


def compiled_advance() -> Any:
    return tuned_jit(advance, static_argnums=(0, 1, 2), donate_argnums=3)


def precision(config: TrainingConfig) -> str:
    return resolved(config.precision)


def _optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    rate: Any = config.learning_rate
    if config.schedule == "cosine":
        warmup = config.steps // 20
        rate = optax.warmup_cosine_decay_schedule(rate / (warmup + 1), rate, warmup, config.steps, rate / 100)
    adam = optax.adamw(
        rate, weight_decay=config.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
    )

    def clip(gradients: Any, _: Any) -> Any:
        # One factor, which fuses into Adam. optax's own clipping makes a further pass over the gradients.
        return optax.tree.scale(jnp.minimum(1, config.clip_norm / optax.tree.norm(gradients)), gradients)

    return optax.chain(optax.stateless(clip), adam) if config.clip_norm else adam
