"""A policy's look as one pure function, to be compiled into a larger program."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from ec2_jax.data.features import Whitening
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import Imitation
from ec2_jax.methods.base import Method
from ec2_jax.models.tracking import Sightings
from ec2_jax.policy.core import BatchedPolicy, State, head_inputs, history, remember
from ec2_jax.policy.model import apply_method
from ec2_jax.policy.resizing import Resizing, resizing_of
from ec2_jax.policy.sight import Sight
from ec2_jax.policy.signals import commands
from ec2_jax.policy.tracker import follow


class TracedPolicy(flax.struct.PyTreeNode):
    """The weights are its leaves, so policies with equal settings share a compiled program."""

    method: Method = flax.struct.field(pytree_node=False)
    head: Imitation = flax.struct.field(pytree_node=False)
    resizings: list[Resizing]
    eye: jax.tree_util.Partial
    whitening: Whitening
    lags: Int[np.ndarray, "visible"]
    model_variables: dict[str, Any]
    variables: dict[str, Any]

    @classmethod
    def of(cls, policy: BatchedPolicy, image_size: int) -> "TracedPolicy":
        """For square frames from one camera."""
        card, model = policy.card, policy.model
        if 0 < card.shrunk_to < image_size:
            raise UserError(
                f"The policy's frames are first shrunk to {card.shrunk_to} px, on the host. "
                f"Set image_size to {card.shrunk_to}, or use the mujoco or mjx engine."
            )
        backbones, eye = policy.eyes[0].traced()
        return cls(
            model.method,
            Imitation(card.head, card.action_size),
            [resizing_of(each, image_size) for each in backbones],
            eye,
            model.whitening,
            policy.lags,
            model.variables,
            {name: each for name, each in policy.variables.items() if name != "landmarks"},
        )

    def ready(self, state: State) -> State:
        """With room for the tracker's layout, since a loop's state cannot change shape."""
        if tracker := self.variables.get("tracker"):
            return state._replace(layout=np.zeros((len(state.seen), len(tracker["modes"])), np.float32))
        return state

    def look(
        self, state: State, images: UInt8[Array, "batch size size 3"], proprio: Any
    ) -> tuple[State, Float[Array, "batch chunk action"]]:
        """`BatchedPolicy.look`. Without a tracker, the layout stays as the state has it."""
        features, rest = self.eye([resize(images) for resize in self.resizings])
        sight = Sight(features, *rest)
        if sight.sightings:
            layout = jax.vmap(self._follow)(sight.sightings, state.layout, state.seen.any(1))
            state = state._replace(layout=layout)
        state = remember(state, self.whitening(features))
        shown = history(state, self.lags)
        gpt = apply_method(self.method, "features", self.model_variables, state.instruction.state, *shown)
        state, inputs = head_inputs(self.head.config, self.variables, state, [sight], gpt, proprio)
        own = {name: self.variables[name] for name in ("params", "constants")}
        actions = apply_method(self.head, "act", own, inputs, state.draws)
        signals = self.variables.get("signals")
        return state, jnp.asarray(commands(actions, signals) if signals else actions)

    def _follow(self, seen: Sightings, before: Any, begun: Any) -> Any:
        tracker = self.variables["tracker"]
        return jax.lax.cond(begun, lambda: follow(tracker, seen, before), lambda: follow(tracker, seen, None))
