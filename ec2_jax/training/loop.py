"""The one training loop."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from ec2_jax.config import TrainingConfig
from ec2_jax.errors import NonFiniteError
from ec2_jax.progress import progress_bar
from ec2_jax.training.checkpoints import Checkpoints, Position
from ec2_jax.training.mesh import shardings
from ec2_jax.training.metrics import MetricWriter

Variables = dict[str, Any]


class State(NamedTuple):
    params: Any
    constants: Any  # Saved with the parameters, and never trained.
    optimiser: Any


class Monitor(NamedTuple):
    """Extra metrics, measured each time training passes a multiple of `every` steps and at its end."""

    measure: Callable[[Variables], Mapping[str, float]]
    every: int


def train(
    module: nn.Module,
    sample: Callable[[np.random.Generator, int], Any],
    config: TrainingConfig,
    *,
    seed: int,
    folder: Path,
    description: str,
    constants: Mapping[str, Any] | None = None,
    monitor: Monitor | None = None,
) -> Variables:
    """Minimises `module.loss(batch, key, progress)`, resuming from `folder`, and returns the variables.

    `sample(rng, size)` draws a batch. Its generator and the loss's key depend only on the seed
    and the step, so a resumed run equals an unbroken one.
    """
    placement = shardings(config.batch_size)
    init_key, step_key = jax.random.split(jax.random.key(seed))

    def batch(step: int) -> Any:
        return sample(np.random.default_rng([seed, step]), config.batch_size)

    def batches(steps: range) -> Any:
        return jax.device_put(
            jax.tree.map(lambda *leaves: np.stack(leaves), *map(batch, steps)), placement.batches
        )

    state = _initial_state(module, config, dict(constants or {}), batch(0), init_key)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(folder / "checkpoints")))
        state, position = checkpoints.restore(jax.device_put(state, placement.replicated))
        writer = stack.enter_context(contextlib.closing(MetricWriter(folder, position.metrics_bytes)))
        bar = stack.enter_context(progress_bar(description, config.steps, initial=position.batches))

        firsts = range(position.batches, config.steps, config.log_every)
        groups = [range(first, min(first + config.log_every, config.steps)) for first in firsts]
        prepared = map(batches, groups)
        upcoming = next(prepared, None)
        for steps in groups:
            state, metrics = _advance(module, config, state, upcoming, np.array(steps, np.int32), step_key)
            upcoming = next(prepared, None)  # Gathered while the device works.
            row = {"step": steps.stop, **{name: float(value) for name, value in metrics.items()}}
            if not all(map(math.isfinite, row.values())):
                raise NonFiniteError(
                    f"{description}: a NaN or an infinity arose in steps {steps.start} to {steps.stop}, and "
                    "nothing from them was saved. Check the data, or lower the learning rate."
                )
            if monitor and _is_due(steps, monitor.every, config):
                row |= monitor.measure(_variables(state))
            writer.write(row)
            if _is_due(steps, config.checkpoint_every, config):
                checkpoints.save(state, Position(steps.stop, writer.sync()))
            bar.set_postfix(loss=row["loss"], refresh=False)
            bar.update(len(steps))
    return _variables(state)


def _is_due(steps: range, every: int, config: TrainingConfig) -> bool:
    return steps.stop == config.steps or steps.stop // every > steps.start // every


def _variables(state: State) -> Variables:
    return jax.tree.map(np.array, {"params": state.params, "constants": state.constants})


def _optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    rate: Any = config.learning_rate
    if config.schedule == "cosine":
        warmup = config.steps // 20
        rate = optax.warmup_cosine_decay_schedule(rate / (warmup + 1), rate, warmup, config.steps, rate / 100)
    adam = optax.adamw(
        rate, weight_decay=config.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
    )
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), adam) if config.clip_norm else adam


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initial_state(
    module: nn.Module, config: TrainingConfig, constants: Any, batch: Any, key: Array
) -> State:
    _, variables = module.apply(
        {"constants": constants}, batch, key, jnp.zeros(()), method="loss", mutable=True, rngs={"params": key}
    )
    return State(variables["params"], variables["constants"], _optimiser(config).init(variables["params"]))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _advance(
    module: nn.Module,
    config: TrainingConfig,
    state: State,
    batches: Any,
    steps: Int[Array, "step"],
    key: Array,
) -> tuple[State, dict[str, Array]]:
    """Several steps in one dispatch. Returns their mean metrics."""

    def loss(params: Any, batch: Any, step: Array) -> Any:
        variables = {"params": params, "constants": state.constants}
        return module.apply(
            variables, batch, jax.random.fold_in(key, step), step / config.steps, method="loss"
        )

    def update(carry: tuple[Any, Any], inputs: tuple[Any, Array]) -> tuple[tuple[Any, Any], dict[str, Array]]:
        params, optimiser = carry
        (value, metrics), gradients = jax.value_and_grad(loss, has_aux=True)(params, *inputs)
        updates, optimiser = _optimiser(config).update(gradients, optimiser, params)
        return (optax.apply_updates(params, updates), optimiser), {"loss": value, **metrics}

    (params, optimiser), metrics = jax.lax.scan(update, (state.params, state.optimiser), (batches, steps))
    # The norm shows a NaN from the last update, which no loss has met yet.
    metrics = jax.tree.map(jnp.mean, metrics) | {"parameter_norm": optax.tree.norm(params)}
    return State(params, state.constants, optimiser), metrics
