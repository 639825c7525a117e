"""EC² with a part left out or replaced (the paper's Table 2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ec2_jax.data.batches import Batch
from ec2_jax.data.tokenizer import PADDING
from ec2_jax.methods.base import Metrics
from ec2_jax.methods.ec2 import EC2, every_other
from ec2_jax.methods.game import draw
from ec2_jax.models.captioner import Captioner
from ec2_jax.models.prompts import Prompt
from ec2_jax.objectives.words import reconstruction_loss

Loss = tuple[Float[Array, ""], Metrics]


class NoEmergent(EC2):
    """Sentences alone prompt completion, over the whole batch."""

    modalities = ("text",)
    speaks = aligns = False

    def loss(self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        natural = self.natural_loss(batch, draw(self.config, batch.clips, key).kept)
        return self.config.completion_weight * natural, {"natural_completion": natural}


class NoNatural(EC2):
    """Messages alone prompt completion, over the whole batch."""

    modalities = ("video",)
    aligns = False

    def loss(self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        draws = draw(self.config, batch.clips, key)
        message, metrics = self.play(batch, draws, progress)
        emergent = self.emergent_loss(batch, draws.kept, message)
        total = metrics["game_loss"] + self.config.completion_weight * emergent
        return total, {**metrics, "emergent_completion": emergent}


class Captioned(EC2):
    """A caption stands in for the message. The captioner is small and learns from the corpus's sentences."""

    speaks = aligns = False

    def setup(self) -> None:
        super().setup()
        self.captioner = Captioner(self.config.width, len(self.vocabulary))

    def loss(self, batch: Batch, key: Key[Array, ""], progress: Float[Array, ""]) -> Loss:
        config = self.config
        draws = draw(config, batch.clips, key)
        clips = batch.clips + config.clip_noise * draws.speaker
        targets = self.captioner.targets(self.text_prompt.rows(batch.tokens))
        metrics = {"caption_loss": reconstruction_loss(self.captioner(clips, targets), targets)}
        (even, kept), odd = (every_other((batch, draws.kept), first) for first in (0, 1))
        metrics["caption_completion"] = self.prompted_loss(even, kept, self.video_prompt(even.clips))
        metrics["natural_completion"] = self.natural_loss(*odd)
        completion = metrics["caption_completion"] + metrics["natural_completion"]
        return metrics["caption_loss"] + config.completion_weight * completion, metrics

    def video_prompt(self, clips: Float[Array, "batch time latent"]) -> Prompt:
        rows: Int[Array, "batch token"] = jax.lax.stop_gradient(self.captioner.caption(clips))
        return self.text_prompt(jnp.array([*self.vocabulary, PADDING])[rows])
