"""A head from outside the package: it classifies each action into bins, as RT-1 does.

    ec2-jax few_shot --model runs/demo/model --workdir runs/own-head \
        --config.policy.head=examples.own_head:Binned --config.policy.options=bins=33
    ec2-jax evaluate --policy runs/own-head/policy --trust examples.own_head:Binned
"""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key

from ec2_jax.heads.base import Chunks, Context, Head, Loss, Valid

_REACH = 4.0  # Standard deviations, each way.


class Binned(Head):
    bins: int = 65  # A field is a setting of the head's own, which `policy.options` sets.

    @nn.compact
    def __call__(self, context: Context) -> Float[Array, "batch chunk action bin"]:
        hidden = self.hidden_layers(context.features, context.prompt)
        return nn.DenseGeneral((self.config.chunk, self.action_size, self.bins))(hidden)

    def loss(self, context: Context, actions: Chunks, valid: Valid, key: Key[Array, ""]) -> Loss:
        nearest = jnp.abs(actions[..., None] - jnp.linspace(-_REACH, _REACH, self.bins)).argmin(-1)
        errors = optax.softmax_cross_entropy_with_integer_labels(self(context), nearest)
        return errors.mean(where=valid[..., None]), {}

    def act(self, context: Context, keys: Key[Array, "batch"]) -> Chunks:
        return jnp.linspace(-_REACH, _REACH, self.bins)[self(context).argmax(-1)]
