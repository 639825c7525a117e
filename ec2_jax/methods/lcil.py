"""L-CIL's encoder and reconstruction loss, as pre-training for a robot's policy."""

from typing import ClassVar

from jaxtyping import Array, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.data.limits import SENTENCE_TOKENS
from ec2_jax.methods.base import Method, Metrics, Settings
from ec2_jax.models.autoencoder import Decoder, Reader
from ec2_jax.models.prompts import TextPrompt
from ec2_jax.objectives.words import reconstruction_loss


class LCIL(Method):
    """The corpus has no actions, so the encoder learns from its sentences alone and is then frozen."""

    modalities = ("text",)
    head: ClassVar[Settings] = {"gpt_scale": 0.0}  # It would be the prompt over again.

    def setup(self) -> None:
        self.text_prompt = TextPrompt(self.config.width, self.vocabulary, SENTENCE_TOKENS)
        self.encoder, self.decoder = Reader(self.config.width), Decoder(max(len(self.vocabulary), 1))

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        prompt = self.text_prompt(batch.tokens)
        ids = self.text_prompt.rows(batch.tokens)
        loss = reconstruction_loss(self.decoder(self.encoder(*prompt).context, prompt.embeddings), ids)
        return loss, {}

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Float[Array, "batch dim"]:
        assert tokens is not None
        return self.encoder(*self.text_prompt(tokens)).context
