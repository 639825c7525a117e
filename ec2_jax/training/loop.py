"""The one training loop."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from ec2_jax.config import TrainingConfig
from ec2_jax.errors import NonFiniteError, Preempted
from ec2_jax.runtime import hosts, mesh
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.storage import remote
from ec2_jax.training import preemption
from ec2_jax.training.checkpoints import Checkpoints, Position
from ec2_jax.training.metrics import MetricWriter
from ec2_jax.training.steps import State, compiled_advance, compiled_initial_state

Variables = dict[str, Any]
# (generator, size) -> a batch. On several hosts it also gets `rows`, the part of it to load.
Sample = Callable[..., Any]


class Monitor(NamedTuple):
    """Extra metrics, measured each time training passes a multiple of `every` steps and at its end."""

    measure: Callable[[Any], Mapping[str, float]]
    every: int


class Run:
    """A module's state on the devices, and the batches that advance it.

    A batch's generator and the loss's key depend only on the seed and the step, so a resumed run
    equals an unbroken one.
    """

    def __init__(
        self,
        module: nn.Module,
        sample: Sample,
        config: TrainingConfig,
        seed: int,
        constants: Any = None,
        params: Any = None,
    ) -> None:
        """Given `params` replace the first ones, as far as they reach in a table that has grown."""
        mesh.check_batch_size(config.batch_size)
        self._module, self._config, self._seed = module, config, seed
        shared = hosts.count() > 1
        self._sample = functools.partial(sample, rows=hosts.share(config.batch_size)) if shared else sample
        init_key, self._key = jax.random.split(jax.random.key(seed))
        state = compiled_initial_state()(module, config, dict(constants or {}), self._batch(0), init_key)
        parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
        self.placement = mesh.placement(config.batch_size, parameters, config.shard_parameters)
        state = jax.device_get(state)
        if params is not None:
            state = state._replace(params=jax.tree.map(_overlaid, state.params, params))
        self.state: State = jax.device_put(state, self.placement.of_state(state))

    def advance(self, first: int) -> Iterator[tuple[range, dict[str, float]]]:
        """Trains from step `first` to the end. Yields each dispatch's steps and their mean metrics."""
        config = self._config
        firsts = range(first, config.steps, config.log_every)
        groups = [range(first, min(first + config.log_every, config.steps)) for first in firsts]
        prepared = map(self.arguments, groups)
        upcoming: Any = next(prepared, None)
        for steps in groups:
            self.state, metrics = compiled_advance()(
                self._module, config, self.placement, self.state, *upcoming
            )
            upcoming = next(prepared, None)  # Gathered while the device works.
            yield steps, {name: float(value) for name, value in jax.device_get(metrics).items()}

    def arguments(self, steps: range) -> tuple[Any, np.ndarray, Any]:
        def place(*leaves: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(self.placement.batches, np.stack(leaves))

        return jax.tree.map(place, *map(self._batch, steps)), np.array(steps, np.int32), self._key

    def variables(self) -> Variables:
        return hosts.whole({"params": self.state.params, "constants": self.state.constants})

    def _batch(self, step: int) -> Any:
        return self._sample(np.random.default_rng([self._seed, step]), self._config.batch_size)


def train(
    module: nn.Module,
    sample: Sample,
    config: TrainingConfig,
    *,
    seed: int,
    folder: Path,
    description: str,
    constants: Mapping[str, Any] | None = None,
    params: Any = None,
    monitor: Monitor | None = None,
) -> Variables:
    """Minimises `module.loss(batch, key, progress)`, resuming from `folder`, and returns the variables.

    With no `description`, it shows no progress bar.
    """
    run = Run(module, sample, config, seed, constants, params)
    mirror = remote.mirror_of(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        is_preempted = stack.enter_context(preemption.deferred())
        checkpoints = stack.enter_context(
            contextlib.closing(Checkpoints(folder / "checkpoints", bool(mirror)))
        )
        run.state, position = checkpoints.restore(run.state)
        writer = None
        if hosts.is_leader():
            writer = stack.enter_context(contextlib.closing(MetricWriter(folder, position.metrics_bytes)))
        bar = stack.enter_context(
            progress_bar(
                description, config.steps, initial=position.batches, disable=not (writer and description)
            )
        )
        for steps, metrics in run.advance(position.batches):
            if not all(map(math.isfinite, metrics.values())):
                raise NonFiniteError(
                    f"{description or folder}: a NaN or an infinity arose in steps {steps.start} to "
                    f"{steps.stop}, and nothing from them was saved. Check the data, or lower the learning "
                    "rate."
                )
            if monitor and _is_due(steps, monitor.every, config):
                metrics |= monitor.measure(run.variables())
            if writer:
                writer.write({"step": steps.stop, **metrics})
            stopping = is_preempted()
            if stopping or _is_due(steps, config.checkpoint_every, config):
                checkpoints.save(run.state, Position(steps.stop, writer.sync() if writer else 0))
                if mirror:
                    hosts.on_leader(mirror.push)
                stopping = stopping or is_preempted()
            if stopping:
                raise Preempted(f"{description or folder} is saved at step {steps.stop}.")
            bar.set_postfix(loss=metrics["loss"], refresh=False)
            bar.update(len(steps))
    return run.variables()


def _overlaid(fresh: np.ndarray, given: np.ndarray) -> np.ndarray:
    fresh = fresh.copy()
    fresh[tuple(map(slice, given.shape))] = given
    return fresh


def _is_due(steps: range, every: int, config: TrainingConfig) -> bool:
    return steps.stop == config.steps or steps.stop // every > steps.start // every
