"""A linear layer that is applied at every position of a loop, with one matmul for its weight's gradient.

Autograd would make a gradient as large as the weight at each position, and add them up.
"""

from typing import Any

import torch
from torch import Tensor


class Repeated:
    """At each position, multiply by `kernel`, add that position's bias, and append the input to `inputs`."""

    def __init__(self, kernel: Tensor, bias: Tensor, positions: int, batch: int) -> None:
        device = kernel.device.type
        kind = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else kernel.dtype
        self.kernel = kernel.detach().to(kind)
        self.inputs: list[Tensor] = []
        self.biases = _Biases.apply(kernel, bias.to(kind), self.inputs, positions, batch).unbind()


class _Biases(torch.autograd.Function):
    """The gradient of a copy of the bias is that of the layer's output, which gives the kernel's too."""

    @staticmethod
    def forward(context: Any, _: Tensor, bias: Tensor, inputs: list[Tensor], *shape: int) -> Tensor:
        context.inputs = inputs
        return bias.expand(*shape, -1)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows = gradients.flatten(0, 1)
        inputs = torch.cat(context.inputs).flatten(0, -2).to(rows.dtype)
        return inputs.T @ rows, rows.sum(0), None, None, None
