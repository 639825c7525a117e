"""What every pre-training method supplies."""

from typing import Any, ClassVar

import flax.linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax import plugins
from ec2_jax.config import Modality, ModelConfig
from ec2_jax.data.batches import Batch
from ec2_jax.errors import UserError

Metrics = dict[str, Float[Array, ""]]
Settings = dict[str, Any]


class Method(nn.Module):
    """Flax's `init` on `loss` makes the variables. Only the `params` collection trains.

    The fields that a subclass adds are set by `model.options`.
    """

    config: ModelConfig
    vocabulary: tuple[int, ...]  # The text tokens that it has trained on.
    game_weight: float = 1.0  # Beside an alignment loss. Adaptation lowers it.
    modalities: ClassVar[tuple[Modality, ...]] = ("text", "video")  # The instructions that it can read.
    head: ClassVar[Settings] = {}  # The policy settings that are part of the method.
    trains: ClassVar[bool] = True
    listens: ClassVar[bool] = True  # Whether the instruction makes any difference to it.
    speaks: ClassVar[bool] = False  # Whether it plays the game.
    aligns: ClassVar[bool] = False  # Whether `config.alignment_weight` applies.
    needs_word_vectors: ClassVar[bool] = False  # GPT-2's, as the constant `word_vectors`.

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """`progress` runs from 0 to 1 over training."""
        raise NotImplementedError

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Any:
        """Sentences or clips as a tree of per-episode arrays, computed once per episode."""
        raise NotImplementedError

    def features(
        self,
        instruction: Any,
        history: Float[Array, "batch visible latent"],
        valid: Bool[Array, "batch visible"],
    ) -> Float[Array, "batch dim"]:
        """What a policy's head is told about the instruction and the latest frames, oldest first."""
        return instruction


def check_carries_policy(config: ModelConfig, *modalities: Modality) -> None:
    method = plugins.resolve(config, "method")
    if method.encode_instruction is Method.encode_instruction:
        raise UserError(f"The method {config.method!r} cannot carry a policy. Train a model with `pretrain`.")
    for modality in set(modalities).difference(method.modalities):
        raise UserError(
            f"The method {config.method!r} cannot read {modality}. "
            f"Use `few_shot` with instruction={method.modalities[0]}."
        )
