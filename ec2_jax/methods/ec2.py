"""EC²: the game and trajectory completion, trained jointly on one GPT (section 3.3)."""

import chex
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.data.tokenizer import MAX_TOKENS
from ec2_jax.methods.base import Metrics
from ec2_jax.methods.game import Game
from ec2_jax.models.channel import Message
from ec2_jax.models.completer import Completer
from ec2_jax.models.gpt import Cache
from ec2_jax.models.prompts import MessagePrompt, Prompt, TextPrompt
from ec2_jax.objectives.completion import completion_loss, crop


class EC2(Game):
    def setup(self) -> None:
        super().setup()
        self.completer = Completer(self.config, self.gpt)
        self.message_prompt = MessagePrompt(self.config)
        self.text_prompt = TextPrompt(self.config.width, self.vocabulary, MAX_TOKENS)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        message, metrics = self.play(batch, key, progress)
        emergent, natural = self.completion_losses(batch, message)
        total = metrics["game_loss"] + self.config.completion_weight * (emergent + natural)
        return total, {**metrics, "emergent_completion": emergent, "natural_completion": natural}

    def completion_losses(self, batch: Batch, message: Message) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Equations 5 and 6. A clip with no sentence counts only in the first."""
        _, segment = crop(batch.windows, batch.valid, batch.crop_starts, self.config.cropped_frames)
        has_sentence = (batch.tokens >= 0).any(1, keepdims=True)
        emergent = self.complete(batch, self.message_prompt(message))
        natural = self.complete(batch, self.text_prompt(batch.tokens))
        return (
            completion_loss(emergent, segment.latents, segment.valid),
            completion_loss(natural, segment.latents, segment.valid & has_sentence),
        )

    def complete(self, batch: Batch, prompt: Prompt) -> Float[Array, "batch cropped latent"]:
        remainder, segment = crop(batch.windows, batch.valid, batch.crop_starts, self.config.cropped_frames)
        return self.completer(prompt, *remainder, segment.positions)

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Cache:
        chex.assert_exactly_one_is_none(tokens, clips)
        prompt = self.text_prompt(tokens) if clips is None else self.message_prompt(self.speak(clips))
        return self.completer.read_prompt(prompt)

    def features(
        self,
        instruction: Cache,
        history: Float[Array, "batch visible latent"],
        valid: Bool[Array, "batch visible"],
    ) -> Float[Array, "batch dim"]:
        chex.assert_shape(history, (None, self.config.visible_frames, self.config.latent_dim))
        return self.completer.next_feature(instruction, history, valid)
