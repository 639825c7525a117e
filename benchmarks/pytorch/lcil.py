"""L-CIL's training step, on PyTorch's own fused GRU."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Entry
from benchmarks.pytorch.ec2 import Weights, linear
from benchmarks.pytorch.tuning import DEVICE, Variant, tensors, training
from ec2_jax.lcil.methods import CENTRE, LONGEST_WAVE, SPREAD


def _gru(weights: Weights, name: str, words: Tensor, hidden: Tensor) -> Tensor:
    """What `torch.nn.GRU` calls. Its gates are in our order; the 2 is our update gate's bias."""
    shift = 2.0 * (torch.arange(3 * hidden.shape[1], device=DEVICE) // hidden.shape[1] == 1)
    own = [weights[f"{name}/{each}"] for each in ("input_gates/kernel", "recurrent", "input_gates/bias")]
    return torch.gru(
        words, hidden[None], [own[0].T, own[1].T, own[2], shift], True, 1, 0.0, True, False, True
    )[0]


def driver_step(case: dict[str, Any]) -> Entry:
    config, own = case["config"], tensors(case["batch"])
    fixed = tensors({"words": case["constants"]["words"], "centre": CENTRE, "spread": SPREAD})
    waves = 2 * math.pi / LONGEST_WAVE * 2.0 ** torch.arange(config.position_waves, device=DEVICE)

    def rest(weights: Weights, batch: Weights, states: Tensor, decoded: Tensor) -> Tensor:
        observations, tokens = batch["observations"], batch["tokens"].long()
        phases = (observations[..., :2, None] * waves).flatten(2)
        x = torch.cat([(observations - fixed["centre"]) / fixed["spread"], phases.sin(), phases.cos()], -1)
        query, mask = linear(weights, "query", x), tokens[:, None] >= 0
        x = torch.cat([x, F.scaled_dot_product_attention(query, states, states, mask, scale=1)], -1)
        for layer in range(len(config.hidden)):
            x = linear(weights, f"hidden_{layer}", x).relu()
        logits = linear(weights, "decoder/readout", decoded).flatten(0, 1)
        words = F.cross_entropy(logits, tokens.flatten(), ignore_index=-1)
        return (
            F.mse_loss(linear(weights, "output", x), batch["actions"]) + config.reconstruction_weight * words
        )

    def build(weights: Weights, variant: Variant) -> Any:
        compiled = variant.compile(rest)

        def loss(_: Weights | None) -> Tensor:
            words, rows = fixed["words"][own["tokens"]], torch.arange(len(own["tokens"]), device=DEVICE)
            states = _gru(
                weights, "encoder", words, torch.zeros(len(words), config.context_size, device=DEVICE)
            )
            context = states[rows, (own["tokens"] >= 0).sum(1) - 1]
            decoded = _gru(weights, "decoder/reader", F.pad(words[:, :-1], (0, 0, 1, 0)), context)
            return compiled(weights, own, states, decoded)

        return loss

    return training(case, build, own)
