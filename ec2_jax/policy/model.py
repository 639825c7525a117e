"""A pre-trained model, frozen: everything from pixels and text to the GPT's features."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ec2_jax import plugins
from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig, Modality, ModelConfig, from_dict, to_dict
from ec2_jax.data import hub
from ec2_jax.data.features import Whitening
from ec2_jax.data.limits import SENTENCE_TOKENS
from ec2_jax.data.tokenizer import Tokenizer
from ec2_jax.data.video import Video, spanning_frames
from ec2_jax.errors import UserError
from ec2_jax.methods.base import Method
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.runtime.compiling import tuned_jit
from ec2_jax.storage import files
from ec2_jax.storage.tensors import read_described, write_described

# A sentence, or the latent frames that span a video.
Instruction = str | Float[np.ndarray, "time latent"]

_TOKEN_MULTIPLE = 16  # Sentences of like length share one compiled program.


class Encoded(NamedTuple):
    """Instructions, each worked out once for its whole episode."""

    state: Any  # The method's own; for EC², the prompt's keys and values.
    alone: Float[np.ndarray, "batch dim"]  # The features when no frame is shown.


def call(module: nn.Module, name: str, variables: Any, *arguments: Any) -> Any:
    """A module's method, compiled once for all modules with equal settings."""
    return tuned_jit(apply_method, static_argnums=(0, 1))(module, name, variables, *arguments)


def apply_method(module: nn.Module, name: str, variables: Any, *arguments: Any) -> Any:
    try:
        return module.apply(variables, *arguments, method=name)
    except flax.errors.ScopeParamShapeError as error:
        raise UserError(
            f"The stored weights do not fit their settings: {files.brief(error)}. If policy.json, "
            "model.json or a class of your own has been edited since training, undo that."
        ) from error


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    method: Method
    variables: dict[str, Any]
    backbone: Encoder
    whitening: Whitening
    tokenizer: Tokenizer

    @property
    def config(self) -> ModelConfig:
        return self.method.config

    @property
    def aligns_instructions(self) -> bool:
        """Whether a head that was fitted on one kind of instruction can follow the other."""
        return self.method.aligns and self.config.alignment_weight > 0

    def check_speaks(self) -> None:
        if not self.method.speaks:
            raise UserError(f"The method {self.config.method!r} has no emergent language. Pre-train `ec2`.")

    def speak(self, frames: Video) -> Int[np.ndarray, "token"]:
        """The emergent message for a video, given as frames or as a file's path."""
        self.check_speaks()
        return np.asarray(self.apply("speak", self.watch(frames)[None]).tokens[0])

    def watch(self, video: Video) -> Float[np.ndarray, "time latent"]:
        """A video as the speaker sees it."""
        return self.latents(self.backbone(spanning_frames(video, self.config.clip_frames)))

    def latents(self, features: Float[np.ndarray, "batch feature"]) -> Float[np.ndarray, "batch latent"]:
        # Row by row, because BLAS rounds a row differently in batches of different sizes.
        return self.whitening(features[:, None])[:, 0]

    def instruction_shapes(self) -> dict[Modality, list[Instruction]]:
        """A blank video, and a sentence of each length that has a program of its own."""
        # Both tokenizers spend a token on each of these characters.
        lengths = range(_TOKEN_MULTIPLE, SENTENCE_TOKENS + 1, _TOKEN_MULTIPLE)
        return {
            "text": ["a\0" * (length // 2) for length in lengths],
            "video": [self.watch(np.zeros((2, 8, 8, 3), np.uint8))],
        }

    def encode_instructions(self, instructions: Sequence[Instruction], block: int = 1) -> Encoded:
        """Takes all sentences or all videos."""
        texts = [text for text in instructions if isinstance(text, str)]
        if texts:
            arguments: Any = (self.tokenizer.encode_batch(texts, _TOKEN_MULTIPLE), None)
        else:
            arguments = (None, np.stack(instructions))
        state = in_blocks(functools.partial(self.apply, "encode_instruction"), block, *arguments)
        unseen = np.zeros((len(instructions), self.config.visible_frames), bool)
        blank = np.zeros((*unseen.shape, self.config.latent_dim), np.float32)
        return Encoded(state, self.features(state, blank, unseen, block))

    def features(
        self,
        state: Any,
        history: Float[np.ndarray, "batch visible latent"],
        valid: Bool[np.ndarray, "batch visible"],
        block: int,
    ) -> Float[np.ndarray, "batch dim"]:
        return in_blocks(functools.partial(self.apply, "features"), block, state, history, valid)

    def apply(self, name: str, *arguments: Any) -> Any:
        return call(self.method, name, self._device_variables, *arguments)

    @functools.cached_property
    def _device_variables(self) -> dict[str, Any]:
        return jax.device_put(self.variables)

    def save(self, folder: Path) -> None:
        with files.atomically(folder) as partial:
            partial.mkdir()
            tensors = {
                "variables": self.variables,
                "whitening": self.whitening._asdict(),
                "tokenizer": self.tokenizer.to_arrays(),
            }
            # Only the name of a weights file: its folder is no business of whoever gets the model.
            backbone = dataclasses.replace(
                self.backbone.config, weights=Path(self.backbone.config.weights).name
            )
            description = {"model": to_dict(self.config), "backbone": to_dict(backbone)}
            trees = {"model": tensors, "backbone": self.backbone.weights}
            write_described(partial, "model", {**description, "vocabulary": self.method.vocabulary}, trees)


def build_method(config: ModelConfig, vocabulary: Sequence[int]) -> Method:
    return plugins.build(config, "method", tuple(vocabulary))


def load_model(path: files.PathLike, trust: plugins.Trust = ()) -> Model:
    """Opens the `model` folder that `pretrain`, `ec_game` or `demo` wrote, or downloads it by its Hub id.

    A class that is not built in is imported only if `trust` names it.
    """
    return import_model(hub.locate(path, "model"), trust)


def import_model(folder: Path, trust: plugins.Trust, *beside: plugins.Pluggable) -> Model:
    """The settings `beside` it need trust as well, and one message names all that is missing."""
    description = files.read_manifest(folder, "model")
    with files.reading(folder, naming=True):
        config = from_dict(ModelConfig, description["model"])
        seeing = from_dict(BackboneConfig, description["backbone"])
        plugins.check_trusted(trust, config, seeing, *beside)
        tensors, backbone = (read_described(folder, name, description) for name in ("model", "backbone"))
        return Model(
            build_method(config, description["vocabulary"]),
            tensors.get("variables", {}),  # A control may have none.
            Encoder(seeing, backbone),
            Whitening(**tensors["whitening"]),
            Tokenizer.from_arrays(**tensors["tokenizer"]),
        )
