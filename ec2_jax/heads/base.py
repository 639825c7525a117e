"""What every head supplies."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax.config import PolicyConfig
from ec2_jax.models.kernels.matmuls import Dense

Chunks = Float[Array, "batch chunk action"]  # Standardised by the demonstrations' mean and deviation.
Valid = Bool[Array, "batch chunk"]  # False past the end of a demonstration.
Loss = tuple[Float[Array, ""], dict[str, Float[Array, ""]]]  # With any metrics to log.


class Context(NamedTuple):
    """What a head acts on, standardised."""

    features: Float[Array, "batch input"]  # The frame, the GPT's output, the instruction and the state.
    prompt: Float[Array, "batch dim"] | None  # Under `policy.film`, the instruction comes apart.
    # In training, with the language of motion: the messages that follow, or -1 where there are none.
    messages: Int[Array, "batch message symbol"] | None = None


class Head(nn.Module):
    """Subclass this for a head of your own. Its fields are set by `policy.options`."""

    config: PolicyConfig
    action_size: int
    blends: ClassVar[bool] = True  # Whether `policy.blend` applies. It fills the gap between two answers.

    def loss(self, context: Context, actions: Chunks, valid: Valid, key: Key[Array, ""]) -> Loss:
        raise NotImplementedError

    def act(self, context: Context, keys: Key[Array, "batch"]) -> Chunks:
        """Each row has a key of its own, so that an episode's actions do not depend on its batch."""
        raise NotImplementedError

    @nn.nowrap
    def hidden_layers(
        self, x: Float[Array, "batch input"], prompt: Array | None
    ) -> Float[Array, "batch dim"]:
        """The MLP of `policy.hidden`, in a compact method. The prompt acts by FiLM (Perez et al., 2018)."""
        for index, width in enumerate(self.config.hidden):
            x = Dense(width, name=f"hidden{index}")(x)
            if prompt is not None:
                film = Dense(2 * width, kernel_init=nn.initializers.zeros, name=f"film{index}")(prompt)
                x = x * (1 + film[:, :width]) + film[:, width:]
            x = jax.nn.relu(x)
        return x
