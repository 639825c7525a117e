"""The paper's policy fit, with the examples on the device."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Entry
from benchmarks.pytorch.ec2 import Weights, linear
from benchmarks.pytorch.tuning import DEVICE, Variant, tensors, training

_BATCH, _STEPS = 32, 20_000


def mean_action(weights: Weights, x: Tensor) -> Tensor:
    hidden = linear(weights, "head/hidden1", linear(weights, "head/hidden0", x).relu()).relu()
    return linear(weights, "head/output", hidden)


def policy_fit(case: dict[str, Any]) -> Entry:
    constants, examples = tensors(case["constants"]), tensors(case["examples"])
    centre, spread = constants["action/mean"], (constants["action/variance"] + 1e-5).sqrt()

    def loss(weights: Weights, batch: Weights) -> Tensor:
        x = F.batch_norm(
            batch["inputs"], None, None, weights["head/gain"], weights["head/shift"], training=True
        )
        log_deviation = weights["head/log_deviation"].clamp(min=-4)
        z = ((batch["actions"] - centre) / spread - mean_action(weights, x)) * (-log_deviation).exp()
        return (0.5 * z**2 + log_deviation + 0.5 * math.log(2 * math.pi)).sum(-1).mean()

    def build(weights: Weights, variant: Variant) -> Any:
        compiled = variant.compile(loss)

        def step_loss(batch: Weights | None) -> Tensor:
            rows = torch.randint(len(examples["inputs"]), (_BATCH,), device=DEVICE)
            return compiled(weights, batch or {name: table[rows] for name, table in examples.items()})

        return step_loss

    entry = training(case, build, tensors(case["batch"]), clip=False)
    return entry._replace(run=lambda: [entry.run() for _ in range(_STEPS // case["steps"])], units=_STEPS)
