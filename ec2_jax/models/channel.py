"""The Gumbel-softmax channel (Jang et al., 2017) between speaker and listener."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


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
        self, logits: Float[Array, "*axes vocab"], position: Int[Array, ""] | int | slice = slice(None)
    ) -> Float[Array, "*axes vocab"]:
        """Takes a whole message's logits, or those at one `position`."""
        return self.choose(logits if self.noise is None else logits + self.noise[:, position], axis=-1)

    def choose(self, noisy: Float[Array, "*axes"], axis: int) -> Float[Array, "*axes"]:
        """Takes logits that already have their noise, with the vocabulary along `axis`."""
        soft = jax.nn.softmax(noisy / self.temperature, axis)
        one_hot = jax.lax.cond(
            self.straight_through,
            lambda x: jax.nn.one_hot(x.argmax(axis), x.shape[axis], axis=axis),
            jnp.zeros_like,  # An argmax is slow, and most steps have no use for it.
            jax.lax.stop_gradient(noisy),
        )
        return jnp.where(self.straight_through, one_hot + (soft - jax.lax.stop_gradient(soft)), soft)


GREEDY = Channel(noise=None, temperature=1.0, straight_through=True)
