"""Frames to features: folded batch norms, channels last, and frozen weights for the compiler."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Entry
from benchmarks.pytorch.tuning import DEVICE, PLAIN, Variant, fastest, tensors
from ec2_jax.backbones.base import IMAGENET_DEVIATION, IMAGENET_MEAN
from ec2_jax.backbones.encoder import pooling_matrix

_BATCH = 16 if DEVICE.type == "cpu" else 256


class Backbone(torch.nn.Module):
    """ResNet-18 to its second stage, where ours stops too."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        torch._inductor.config.freezing = True
        kernels = {name: x.transpose(3, 2, 0, 1) if x.ndim == 4 else x for name, x in weights.items()}
        self.weights = torch.nn.ParameterDict(tensors(kernels)).requires_grad_(False)
        self.to(memory_format=torch.channels_last).eval()
        fixed = IMAGENET_MEAN, IMAGENET_DEVIATION, pooling_matrix(16, 3)
        self.mean, self.deviation, self.cells = (torch.tensor(each, device=DEVICE) for each in fixed)

    def forward(self, frames: Tensor) -> Tensor:
        x = ((frames / 255 - self.mean) / self.deviation).permute(0, 3, 1, 2)
        x = F.max_pool2d(self._convolve(x, "stem", 2).relu_(), 3, 2, 1)
        for block in ("stage1/block0", "stage1/block1", "stage2/block0", "stage2/block1"):
            stride = 2 if block == "stage2/block0" else 1
            y = self._convolve(self._convolve(x, f"{block}/conv1", stride).relu_(), f"{block}/conv2", 1)
            x = y.add_(self._convolve(x, f"{block}/shortcut", stride) if stride > 1 else x).relu_()
        return (self.cells @ x.permute(0, 2, 3, 1).flatten(1, 2)).flatten(1).float()

    def _convolve(self, x: Tensor, name: str, stride: int) -> Tensor:
        kernel = self.weights[f"{name}/kernel"]
        return F.conv2d(x, kernel, self.weights[f"{name}/bias"], stride, kernel.shape[-1] // 2)


def features(case: dict[str, Any]) -> Entry:
    def build(variant: Variant) -> Callable[[], np.ndarray]:
        backbone = Backbone(case["backbone"])
        # Cast once: autocast would cast frozen weights again for every batch.
        backbone = variant.compile(backbone.bfloat16() if variant.bfloat16 else backbone)

        def run() -> np.ndarray:
            with torch.no_grad(), variant.autocast():
                batches = torch.from_numpy(case["frames"]).to(DEVICE).split(_BATCH)
                return torch.cat(list(map(backbone, batches))).cpu().numpy()

        return run

    return fastest(build, len(case["frames"]), {"features": build(PLAIN)()})
