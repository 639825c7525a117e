"""Small pieces that the networks share."""

import flax.linen as nn
from jaxtyping import Array, Float

from ec2_jax.models.kernels.matmuls import Dense

small_normal = nn.initializers.normal(0.02)


class MLP(nn.Module):
    hidden: int
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return Dense(self.outputs, name="output")(nn.gelu(Dense(self.hidden, name="hidden")(x)))


class ClipEncoder(nn.Module):
    """An MLP on the frames laid end to end, so that it sees their order."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, clips: Float[Array, "*batch time latent"]) -> Float[Array, "*batch outputs"]:
        return MLP(4 * self.width, self.outputs, name="mlp")(clips.reshape(*clips.shape[:-2], -1))
