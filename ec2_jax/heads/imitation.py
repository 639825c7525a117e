"""Behaviour cloning (section 3.4): a head between the standardising of its inputs and of its actions."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax import plugins
from ec2_jax.config import PolicyConfig
from ec2_jax.errors import UserError
from ec2_jax.heads.base import Context, Loss
from ec2_jax.heads.keypoints import Keypoints
from ec2_jax.heads.losses import l1_loss
from ec2_jax.heads.projections import Projection, leading_axes, projected, task_choice

Prompts = Float[np.ndarray, "instruction dim"]

_VARIANCE_FLOOR = 1e-5  # Batch norm's usual epsilon. It also keeps a constant column finite.
_SAMPLED_ROWS = 8  # Of a batch, to measure a head that gives no action error of its own.
_WIDE = ("frame", "gpt", "prompt")
# These have their sizes already. With one task, scaling the prompt would magnify mere paraphrase.
_SIZED = ("prompt", "layout")


class Inputs(NamedTuple):
    """All that a head sees. The instruction reaches it only through the frozen GPT."""

    frame: Float[Any, "batch feature"]
    gpt: Float[Any, "batch dim"]
    # The GPT's output when shown no frame. In `gpt` the frames all but drown the instruction.
    prompt: Float[Any, "batch dim"]
    proprio: Float[Any, "batch proprio"]
    layout: Float[Any, "batch layout"]
    grid: Float[Any, "batch camera cell channel"] | None = None  # Only for keypoints.

    def vectors(self) -> dict[str, Any]:
        return {name: x for name, x in self._asdict().items() if name != "grid"}


class Examples(NamedTuple):
    """A batch, or a whole episode. An episode's `inputs.prompt` holds row numbers in the `Prompts`."""

    inputs: Inputs
    actions: Float[Any, "batch chunk action"]
    valid: Bool[Any, "batch chunk"]  # False past the end of a demonstration.
    messages: Int[Any, "batch message symbol"] | None = None  # As in `Context`.


def chunks_at(
    actions: Float[np.ndarray, "step action"], steps: Int[np.ndarray, "batch"], chunk: int
) -> tuple[Float[np.ndarray, "batch chunk action"], Bool[np.ndarray, "batch chunk"]]:
    """The actions that begin at each of the steps, and which of them lie within the episode."""
    ahead = steps[:, None] + np.arange(chunk)
    return actions[np.minimum(ahead, len(actions) - 1)], ahead < len(actions)


def _moments(values: np.ndarray) -> dict[str, np.ndarray]:
    values = values.reshape(-1, values.shape[-1])
    mean, variance = values.mean(0, np.float64), values.var(0, np.float64)
    return {"mean": mean.astype(np.float32), "variance": variance.astype(np.float32)}


def fit_projections(
    inputs: Inputs, tasks: Int[np.ndarray, "step"], head: PolicyConfig
) -> dict[str, Projection]:
    """The leading axes of each wide input, since ten demonstrations span few, or the prompt's task.

    The `tasks` are those of the prompts' rows.
    """
    projections = {}
    for name in _WIDE:
        if not (values := getattr(inputs, name)).size:
            continue
        rows = values.reshape(-1, values.shape[-1])
        if name == "prompt" and 1 < len(np.unique(tasks)) <= head.most_choices:
            projections[name] = task_choice(rows, np.repeat(tasks, values.shape[1]))
        elif 0 < head.components < rows.shape[1]:
            mean, variance = _moments(rows).values()
            variance = variance + head.variance_floor * variance.mean()
            deviation = np.ones_like(mean) if name in _SIZED else np.sqrt(variance + _VARIANCE_FLOOR)
            projections[name] = leading_axes(rows, deviation, mean, head.components)
    return projections


def project(inputs: Inputs, projections: Mapping[str, Projection]) -> Inputs:
    return inputs._replace(
        **{name: projected(getattr(inputs, name), each) for name, each in projections.items()}
    )


def statistics(inputs: Inputs, actions: Float[np.ndarray, "step action"]) -> dict[str, Any]:
    """The `constants` of `Imitation`, from all the demonstrations."""
    limits = {"low": actions.min(0), "high": actions.max(0)}
    present = {name: _moments(x) for name, x in inputs.vectors().items() if x.size}
    return {**present, "action": _moments(actions) | limits}


def offset_statistics(
    chunks: Float[np.ndarray, "step chunk action"], states: np.ndarray, targets: Bool[np.ndarray, "action"]
) -> dict[str, np.ndarray]:
    """For `policy.relative`: the map from a state to its chunk's origin, and the moments about that."""
    origin = np.eye(states.shape[1], len(targets), dtype=np.float32) * targets
    return {"origin": origin, **_moments(chunks - (states @ origin)[:, None])}


class Imitation(nn.Module):
    config: PolicyConfig
    action_size: int

    def setup(self) -> None:
        self.head = plugins.build(self.config, "head", self.action_size)
        self.keypoints = Keypoints(self.config.keypoints)

    def loss(self, batch: Examples, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        """The batch's inputs are projected already."""
        context = self._context(batch.inputs, by_batch=self.config.batch_norm, key=key)
        context = context._replace(messages=batch.messages)
        centre, deviation = self._action_scale(batch.inputs)
        target = (batch.actions - centre) / deviation
        loss, metrics = self.head.loss(context, target, batch.valid, key)
        if "action_error" not in metrics:
            context, target, valid = jax.tree.map(lambda x: x[:_SAMPLED_ROWS], (context, target, batch.valid))
            guess = self.head.act(context, jax.random.split(jax.random.fold_in(key, 1), len(target)))
            metrics = {**metrics, "action_error": l1_loss(guess, target, valid)}
        return loss, metrics

    def act(self, inputs: Inputs, draws: Int[Array, "batch number"]) -> Float[Array, "batch chunk action"]:
        """In the demonstrations' units and within their range. A row's `draws` seed its random key."""
        constants = self.variables["constants"]
        context = self._context(project(inputs, constants.get("projections", {})), by_batch=False)
        keys = jax.vmap(lambda row: functools.reduce(jax.random.fold_in, row, jax.random.key(0)))(draws)
        chunks = self.head.act(context, keys)
        if chunks.shape != (shape := (len(draws), self.config.chunk, self.action_size)):
            raise UserError(f"The head returned actions of shape {list(chunks.shape)}. Return {list(shape)}.")
        centre, deviation = self._action_scale(inputs)
        return jnp.clip(centre + chunks * deviation, constants["action"]["low"], constants["action"]["high"])

    def _action_scale(self, inputs: Inputs) -> tuple[Array, Array]:
        constants = self.variables["constants"]
        moments = constants.get("offset", constants["action"])
        centre = moments["mean"]
        if "origin" in moments:
            centre += (inputs.proprio @ moments["origin"])[:, None]
        return centre, jnp.sqrt(moments["variance"] + _VARIANCE_FLOOR)

    def _context(self, inputs: Inputs, by_batch: bool, key: Key[Array, ""] | None = None) -> Context:
        """The inputs are frozen, so their exact statistics stand in for batch norm's running ones."""
        constants, parts = self.variables["constants"], {}
        for name, x in inputs.vectors().items():
            if x.size and (scale := getattr(self.config, f"{name}_scale")):
                moments = {} if by_batch else constants[name]
                if name in (*_SIZED, *constants.get("projections", ())):
                    moments = {**moments, "variance": 1.0}
                parts[name] = scale * jax.nn.standardize(x, axis=0, epsilon=_VARIANCE_FLOOR, **moments)
        if self.config.keypoints:
            assert inputs.grid is not None
            parts["keypoints"] = self.keypoints(
                inputs.grid, parts.get("prompt") if self.config.task_keypoints else None
            )
            if key is not None and self.config.keypoint_noise:
                noise = jax.random.normal(jax.random.fold_in(key, 2), parts["keypoints"].shape)
                parts["keypoints"] += self.config.keypoint_noise * noise
        condition = parts.pop("prompt", None) if self.config.film else None
        return Context(jnp.concatenate(list(parts.values()), axis=-1), condition)
