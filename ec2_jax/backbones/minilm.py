"""The sentence encoder all-MiniLM-L6-v2 (Wang et al., 2020; Reimers and Gurevych, 2019), in Flax."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.data import hub
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.runtime.compiling import tuned_jit

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"

_WIDTH, _HEADS, _LAYERS, _VOCABULARY, _POSITIONS = 384, 12, 6, 30_522, 512
_PAD, _UNKNOWN = 0, 100
_LENGTHS = (16, 128)  # Texts are padded to one of these, so there are two programs.
_BLOCK_NAMES = {
    **{name: f"attention.self.{name}" for name in ("query", "key", "value")},
    "merge": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "norm2": "output.LayerNorm",
}
_Norm = functools.partial(nn.LayerNorm, epsilon=1e-12)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SentenceEncoder:
    arrays: dict[str, Any]  # All that it needs, as it is stored: 23 MB, with each matrix in 8 bits.

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "text dim"]:
        """Unit vectors. A text with a character that it cannot read gets zeros, and so is like no other."""
        vectors = np.zeros((len(texts), _WIDTH), np.float32)
        groups: dict[int, dict[int, np.ndarray]] = {}
        for row, text in enumerate(texts):
            ids = np.array(self._tokenizer.encode(text, padding=None).ids, np.int32)
            if _UNKNOWN not in ids:
                length = next(each for each in _LENGTHS if each >= len(ids))
                groups.setdefault(length, {})[row] = np.pad(ids, (0, length - len(ids)))
        embed = functools.partial(tuned_jit(_embed), self._weights)
        for length, rows in groups.items():
            vectors[list(rows)] = in_blocks(embed, _LENGTHS[-1] // length, np.stack(list(rows.values())))
        return vectors

    def warm(self) -> None:
        self(["a " * (length - 2) for length in _LENGTHS])

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return tokenizers.Tokenizer.from_str(zlib.decompress(self.arrays["tokenizer"]).decode()).compile()

    @functools.cached_property
    def _weights(self) -> dict[str, Any]:
        flat = flatten_dict(self.arrays["weights"])
        for name, step in flatten_dict(self.arrays["steps"]).items():
            flat[name] = flat[name] * step
        return jax.device_put(unflatten_dict(flat))


@functools.cache
def download_encoder() -> SentenceEncoder:
    stored = safetensors.numpy.load_file(hub.download(REPOSITORY, "model.safetensors"))
    # There is only ever one segment, so its embedding is part of each position's.
    segment = stored["embeddings.token_type_embeddings.weight"][0]
    flat = {
        "words": stored["embeddings.word_embeddings.weight"],
        "positions": stored["embeddings.position_embeddings.weight"] + segment,
    }
    layers = {"norm": "embeddings.LayerNorm"}
    for index in range(_LAYERS):
        layers |= {
            f"block{index}/{own}": f"encoder.layer.{index}.{name}" for own, name in _BLOCK_NAMES.items()
        }
    for ours, theirs in layers.items():
        weight = stored[f"{theirs}.weight"].T
        flat[f"{ours}/{'scale' if weight.ndim == 1 else 'kernel'}"] = weight
        flat[f"{ours}/bias"] = stored[f"{theirs}.bias"]
    # One step for each word, and for each output of a layer.
    steps = {
        name: np.abs(matrix).max(int(name == "words"), keepdims=True) / 127
        for name, matrix in flat.items()
        if name.endswith(("words", "kernel"))
    }
    flat |= {name: np.round(flat[name] / step).astype(np.int8) for name, step in steps.items()}
    tokenizer = zlib.compress(hub.download(REPOSITORY, "tokenizer.json").read_bytes())
    return SentenceEncoder(
        {
            "weights": unflatten_dict(flat, sep="/"),
            "steps": unflatten_dict(steps, sep="/"),
            "tokenizer": np.frombuffer(tokenizer, np.uint8),
        }
    )


def _embed(weights: dict[str, Any], ids: Int[Array, "batch token"]) -> Float[Array, "batch dim"]:
    return jnp.asarray(_Bert().apply({"params": weights}, ids))


class _Bert(nn.Module):
    @nn.compact
    def __call__(self, ids: Int[Array, "batch token"]) -> Float[Array, "batch dim"]:
        """The direction of the tokens' mean."""
        words = self.param("words", nn.initializers.zeros, (_VOCABULARY, _WIDTH))
        positions = self.param("positions", nn.initializers.zeros, (_POSITIONS, _WIDTH))
        x, valid = _Norm(name="norm")(words[ids] + positions[: ids.shape[1]]), ids != _PAD
        for index in range(_LAYERS):
            x = _Block(name=f"block{index}")(x, valid)
        total = x.sum(1, where=valid[..., None])
        return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


class _Block(nn.Module):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch token dim"], valid: Bool[Array, "batch token"]
    ) -> Float[Array, "batch token dim"]:
        query, key, value = (
            nn.Dense(_WIDTH, name=name)(x).reshape(*x.shape[:2], _HEADS, -1)
            for name in ("query", "key", "value")
        )
        attended = nn.dot_product_attention(query, key, value, mask=valid[:, None, None]).reshape(x.shape)
        x = _Norm(name="norm1")(x + nn.Dense(_WIDTH, name="merge")(attended))
        hidden = nn.gelu(nn.Dense(4 * _WIDTH, name="expand")(x), approximate=False)
        return _Norm(name="norm2")(x + nn.Dense(_WIDTH, name="contract")(hidden))
