"""GPT-2's byte-pair encoding, through tiktoken."""

import dataclasses
import functools
import io
import unicodedata
from collections.abc import Sequence

import numpy as np
import safetensors
import tiktoken
from jaxtyping import Float, Int
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str

from ec2_jax.data import hub
from ec2_jax.data.limits import SENTENCE_TOKENS
from ec2_jax.errors import UserError

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_GPT2 = "openai-community/gpt2"
PADDING = -1  # Not 0, which is "!".


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    tokens: tuple[bytes, ...] = dataclasses.field(repr=False)  # In order of id.

    @functools.cached_property
    def _encoding(self) -> tiktoken.Encoding:
        ranks = {token: rank for rank, token in enumerate(self.tokens)}
        return tiktoken.Encoding("ec2_jax", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})

    def encode(self, text: str) -> list[int]:
        """Encodes the words alone, whatever their case, spacing, final stop, or form of accents and quotes.

        To BPE, "Open" is unrelated to "open", and a small corpus could not teach that they agree.
        `<|endoftext|>` stays text.
        """
        if not isinstance(text, str) or not text.strip():
            raise UserError(f"An instruction must be a sentence, not {text!r}.")
        words = " ".join(unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES).lower().split())
        ids = self._encoding.encode_ordinary(words.rstrip(" .!?") or words)
        if len(ids) > SENTENCE_TOKENS:
            raise UserError(
                f"The instruction {text[:40]!r}... has {len(ids)} tokens. Shorten it to {SENTENCE_TOKENS}."
            )
        return ids

    def encode_batch(self, texts: Sequence[str], multiple: int = 1) -> Int[np.ndarray, "batch token"]:
        """Pads on the right with `PADDING`, to a length that `multiple` divides."""
        encoded = [self.encode(text) for text in texts]
        length = -(-max(map(len, encoded), default=1) // multiple) * multiple
        batch = np.full((len(texts), length), PADDING, np.int32)
        for row, ids in zip(batch, encoded, strict=True):
            row[: len(ids)] = ids
        return batch

    def to_arrays(self) -> dict[str, np.ndarray]:
        lengths = np.array([len(token) for token in self.tokens], np.int32)
        return {"joined": np.frombuffer(b"".join(self.tokens), np.uint8), "lengths": lengths}

    @classmethod
    def from_arrays(cls, joined: np.ndarray, lengths: np.ndarray) -> "Tokenizer":
        stream = io.BytesIO(joined.tobytes())
        return cls(tuple(map(stream.read, lengths.tolist())))


def named_tokenizer(name: str) -> Tokenizer:
    """`gpt2`, or `bytes`, which has no merges and so needs no download."""
    if name == "bytes":
        return Tokenizer(tuple(bytes([value]) for value in range(256)))
    merges, vocabulary = (hub.download(_GPT2, f) for f in ("merges.txt", "vocab.json"))
    ranks = data_gym_to_mergeable_bpe_ranks(str(merges), str(vocabulary))
    return Tokenizer(tuple(sorted(ranks, key=ranks.__getitem__)))


def word_vectors(name: str, size: int) -> Float[np.ndarray, "token dim"]:
    """The leading principal components of GPT-2's token embeddings. Bytes get random vectors."""
    if name == "bytes":
        return np.random.default_rng(0).standard_normal((256, size)).astype(np.float16)
    with safetensors.safe_open(hub.download(_GPT2, "model.safetensors"), "np") as file:
        table = file.get_tensor("wte.weight")
    table = table - table.mean(0)
    return (table @ np.linalg.eigh(table.T @ table)[1][:, -size:]).astype(np.float16)
