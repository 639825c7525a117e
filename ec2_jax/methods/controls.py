"""Controls that learn nothing from the corpus. They show how much of a success is pre-training's."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.methods.base import Method, Metrics, Settings
from ec2_jax.methods.ec2 import EC2


class Untrained(EC2):
    """EC²'s networks at their first weights."""

    trains = aligns = False


class BackboneAlone(Method):
    """The head sees the backbone's features, the layout and proprioception, and no instruction."""

    trains = listens = False
    head: ClassVar[Settings] = {"gpt_scale": 0.0, "prompt_scale": 0.0}

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        return jnp.zeros(()), {}

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Float[Array, "batch 1"]:
        return jnp.zeros((len(clips if tokens is None else tokens), 1))  # type: ignore[arg-type]


class ProprioAlone(BackboneAlone):
    head: ClassVar[Settings] = BackboneAlone.head | {"frame_scale": 0.0, "layout_scale": 0.0, "keypoints": 0}
