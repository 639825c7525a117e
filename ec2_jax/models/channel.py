"""The Gumbel-softmax channel (Jang et al., 2017) between speaker and listener."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key


class Message(NamedTuple):
    logits: Float[Array, "batch token vocab"]
    symbols: Float[Array, "batch token vocab"]  # What the channel let through: soft or one-hot.

    @property
    def tokens(self) -> Int[Array, "batch token"]:
        return self.symbols.argmax(-1)


class Channel(NamedTuple):
    """Turns logits into symbols. The noise is drawn beforehand, so a speaker needs no key."""

    noise: Float[Array, "batch token vocab"] | None
    temperature: Float[Array, ""] | float
    straight_through: Bool[Array, ""] | bool

    def __call__(
        self, logits: Float[Array, "*axes vocab"], position: Int[Array, ""] | slice = slice(None)
    ) -> Float[Array, "*axes vocab"]:
        """Takes a whole message's logits, or those at one `position`."""
        if self.noise is not None:
            logits += self.noise[:, position]
        soft = jax.nn.softmax(logits / self.temperature)
        one_hot = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])
        return jnp.where(self.straight_through, one_hot + (soft - jax.lax.stop_gradient(soft)), soft)


GREEDY = Channel(noise=None, temperature=1.0, straight_through=True)


def gumbel_channel(
    key: Key[Array, ""],
    shape: tuple[int, int, int],
    temperature: Float[Array, ""] | float,
    straight_through: Bool[Array, ""] | bool,
) -> Channel:
    return Channel(jax.random.gumbel(key, shape), temperature, straight_through)
