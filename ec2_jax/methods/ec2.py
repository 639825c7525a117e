"""EC²: the game and trajectory completion, trained jointly on one GPT (section 3.3)."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.data.limits import SENTENCE_TOKENS
from ec2_jax.methods.base import Metrics
from ec2_jax.methods.game import Game, draw
from ec2_jax.models.channel import Message
from ec2_jax.models.completer import Completer
from ec2_jax.models.gpt import Cache
from ec2_jax.models.prompts import MessagePrompt, Prompt, TextPrompt
from ec2_jax.objectives.completion import completion_loss, crop
from ec2_jax.objectives.contrastive import confusion, misalignment

Kept = Bool[Array, "batch visible"] | bool  # Which visible frames the GPT is shown.
_MOST_PADDING = 3  # Tokens. With more, two passes through the GPT run faster than one.


def every_other(tree: Any, first: int) -> Any:
    def take(x: Array) -> Array:
        # A reshape leaves each example on its device, which a strided slice does not.
        return x[first::2] if len(x) % 2 else x.reshape(-1, 2, *x.shape[1:])[:, first]

    return jax.tree.map(take, tree)


def _interleaved(evens: Array, whole: Array) -> Array:
    """`whole`, with `evens` as its even rows."""
    is_even = (jnp.arange(len(whole)) % 2 == 0).reshape(-1, *[1] * (whole.ndim - 1))
    return jnp.where(is_even, jnp.repeat(evens, 2, axis=0)[: len(whole)], whole)


class EC2(Game):
    aligns = True

    def setup(self) -> None:
        super().setup()
        self.completer = Completer(self.config, self.gpt)
        self.message_prompt = MessagePrompt(self.config)
        self.text_prompt = TextPrompt(self.config.width, self.vocabulary, SENTENCE_TOKENS)

    def loss(
        self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        config = self.config
        draws = draw(config, batch.clips, key)
        message, metrics = self.play(batch, draws, progress)
        emergent, natural = self.completion_losses(batch, draws.kept, message)
        total = self.game_weight * metrics["game_loss"] + config.completion_weight * (emergent + natural)
        metrics |= {"emergent_completion": emergent, "natural_completion": natural}
        if config.alignment_weight:
            metrics |= self._alignment_losses(batch, self.message_prompt(message))
            total += config.alignment_weight * (metrics["misalignment"] + metrics["confusion"])
        return total, metrics

    def completion_losses(
        self, batch: Batch, kept: Bool[Array, "batch visible"], message: Message
    ) -> list[Float[Array, ""]]:
        """Messages prompt the even clips and sentences the odd: in expectation, both at half the cost."""
        spoken, written = self.message_prompt(every_other(message, 0)), self.text_prompt(batch.tokens)
        lengths = spoken.valid.shape[1], written.valid.shape[1]
        if max(lengths) - min(lengths) > _MOST_PADDING:
            even, odd = (*every_other((batch, kept), 0), spoken), every_other((batch, kept, written), 1)
            return [self.prompted_loss(*half) for half in (even, odd)]
        # One pass through the GPT is half as much to compile.
        prompt = jax.tree.map(_interleaved, spoken.padded(max(lengths)), written.padded(max(lengths)))
        scored = self._scored(batch, kept, prompt)
        return [completion_loss(*every_other(scored, first)) for first in (0, 1)]

    def _alignment_losses(self, batch: Batch, emergent: Prompt) -> Metrics:
        """Ours, not the paper's: the head should get the same from a clip's message as from its sentence."""
        visible = self.config.visible_frames
        caches = [self.completer.read_prompt(each) for each in (emergent, self.text_prompt(batch.tokens))]
        framed, alone = (
            [self.features(cache, batch.windows[:, :visible], valid) for cache in caches]
            for valid in (batch.valid[:, :visible], jnp.zeros((len(batch.valid), visible), bool))
        )
        told = batch.tokens[:, 0] >= 0
        return {
            "misalignment": misalignment(framed[0], framed[1], told) + misalignment(alone[0], alone[1], told),
            "confusion": confusion(alone[0], alone[1], batch.tasks, told),
        }

    def emergent_loss(self, batch: Batch, kept: Kept, message: Message) -> Float[Array, ""]:
        """Equation 5."""
        return self.prompted_loss(batch, kept, self.message_prompt(message))

    def natural_loss(self, batch: Batch, kept: Kept) -> Float[Array, ""]:
        """Equation 6, over the clips that have a sentence."""
        return self.prompted_loss(batch, kept, self.text_prompt(batch.tokens))

    def prompted_loss(self, batch: Batch, kept: Kept, prompt: Prompt) -> Float[Array, ""]:
        return completion_loss(*self._scored(batch, kept, prompt))

    def _scored(self, batch: Batch, kept: Kept, prompt: Prompt) -> tuple[Array, Array, Array]:
        """The predictions, their targets, and which of them count."""
        _, segment = crop(batch.windows, batch.valid, batch.crop_starts, self.config.cropped_frames)
        counted = segment.valid & prompt.valid.any(1, keepdims=True)
        return self.complete(batch, kept, prompt), segment.latents, counted

    def complete(self, batch: Batch, kept: Kept, prompt: Prompt) -> Float[Array, "batch cropped latent"]:
        seen, segment = crop(batch.windows, batch.valid, batch.crop_starts, self.config.cropped_frames)
        return self.completer(prompt, seen.latents, seen.valid & kept, seen.positions, segment.positions)

    def encode_instruction(
        self,
        tokens: Int[Array, "batch token"] | None = None,
        clips: Float[Array, "batch time latent"] | None = None,
    ) -> Cache:
        chex.assert_exactly_one_is_none(tokens, clips)
        if tokens is not None:
            return self.completer.read_prompt(self.text_prompt(tokens))
        assert clips is not None
        return self.completer.read_prompt(self.video_prompt(clips))

    def video_prompt(self, clips: Float[Array, "batch time latent"]) -> Prompt:
        return self.message_prompt(self.speak(clips))

    def mean_embeddings(
        self, tokens: Int[Array, "batch token"], clips: Float[Array, "batch time latent"]
    ) -> list[Float[Array, "batch dim"]]:
        """Of each sentence's words and of each message's."""
        prompts = self.text_prompt(tokens), self.video_prompt(clips)
        return [each.embeddings.mean(1, where=each.valid[..., None]) for each in prompts]

    def features(
        self,
        instruction: Cache,
        history: Float[Array, "batch visible latent"],
        valid: Bool[Array, "batch visible"],
    ) -> Float[Array, "batch dim"]:
        chex.assert_shape(history, (None, self.config.visible_frames, self.config.latent_dim))
        return self.completer.next_feature(instruction, history, valid)
