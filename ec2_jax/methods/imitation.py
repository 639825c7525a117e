"""Behaviour cloning on frozen features (section 3.4)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from ec2_jax.config import PolicyConfig
from ec2_jax.methods.base import Metrics
from ec2_jax.models.head import Head
from ec2_jax.objectives.imitation import l1_loss, likelihood_loss

_VARIANCE_FLOOR = 1e-5  # Batch norm's usual epsilon. It also keeps a constant column finite.


class Inputs(NamedTuple):
    """All that a head sees. The instruction reaches it only through the frozen GPT."""

    frame: Float[Any, "batch feature"]
    gpt: Float[Any, "batch dim"]
    # The GPT's output when shown no frame. In `gpt` the frames all but drown the instruction.
    prompt: Float[Any, "batch dim"]
    proprio: Float[Any, "batch proprio"]


class Examples(NamedTuple):
    inputs: Inputs
    actions: Float[Any, "batch chunk action"]
    valid: Bool[Any, "batch chunk"]  # False past the end of a demonstration.


def statistics(inputs: Inputs, actions: Float[np.ndarray, "step action"]) -> dict[str, Any]:
    """The `constants` of `Imitation`, from all the demonstrations."""

    def moments(values: np.ndarray) -> dict[str, np.ndarray]:
        values = values.reshape(-1, values.shape[-1])
        mean, variance = values.mean(0, np.float64), values.var(0, np.float64)
        return {"mean": mean.astype(np.float32), "variance": variance.astype(np.float32)}

    limits = {"low": actions.min(0), "high": actions.max(0)}
    present = {
        name: moments(x) for name, x in inputs._asdict().items() if x.size
    }  # A robot may have no state.
    return {**present, "action": moments(actions) | limits}


class Imitation(nn.Module):
    config: PolicyConfig
    action_size: int

    def setup(self) -> None:
        self.head = Head(self.config, self.action_size)

    def loss(
        self, batch: Examples, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        config = self.config
        x = self._standardise(batch.inputs, by_batch=config.batch_norm)
        mean, log_deviation = self.head(x)
        action = self.variables["constants"]["action"]
        target = (batch.actions - action["mean"]) / jnp.sqrt(action["variance"] + _VARIANCE_FLOOR)
        error = l1_loss(mean, target, batch.valid)
        loss = error if config.loss == "l1" else likelihood_loss(mean, log_deviation, target, batch.valid)
        return loss, {"action_error": error}

    def act(self, inputs: Inputs) -> Float[Array, "batch chunk action"]:
        """The mean action, in the demonstrations' units and within their range."""
        mean, _ = self.head(self._standardise(inputs, by_batch=False))
        action = self.variables["constants"]["action"]
        actions = action["mean"] + mean * jnp.sqrt(action["variance"] + _VARIANCE_FLOOR)
        return jnp.clip(actions, action["low"], action["high"])

    def _standardise(self, inputs: Inputs, by_batch: bool) -> Float[Array, "batch input"]:
        """The inputs are frozen, so their exact statistics stand in for batch norm's running ones."""
        parts = []
        for name, x in inputs._asdict().items():
            if x.size and (scale := getattr(self.config, f"{name}_scale")):
                moments = {} if by_batch else self.variables["constants"][name]
                if name == "prompt":
                    # Already of unit size. With one task, scaling would magnify mere paraphrase.
                    moments = {**moments, "variance": 1.0}
                parts.append(scale * jax.nn.standardize(x, axis=0, epsilon=_VARIANCE_FLOOR, **moments))
        return jnp.concatenate(parts, axis=-1)
