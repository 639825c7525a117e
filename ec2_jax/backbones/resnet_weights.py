"""ResNet weights in the naming that timm and torchvision share, or in R3M's."""

import importlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, bfloat16.
import numpy as np
import safetensors.numpy

from ec2_jax.data import hub
from ec2_jax.errors import UserError
from ec2_jax.storage import files

_REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_BATCH_NORM_EPSILON = 1e-5
_TORCH_SUFFIXES = (".pt", ".pth", ".bin")
_R3M_PREFIX = re.compile(r"^(module\.)?(convnet\.)?")

Tensors = Mapping[str, np.ndarray]


def resnet_weights(source: str, stages: int) -> dict[str, Any]:
    """The first `stages` of a named or local ResNet, as `backbones.resnet` takes them."""
    if source == "random":
        return fold_resnet(random_resnet(), stages)
    if source in _REPOSITORIES:
        path = hub.download(_REPOSITORIES[source], "model.safetensors")
    elif not (path := Path(source).expanduser()).is_file():
        raise UserError(
            f"backbone.weights is {source!r}. Give {', '.join(_REPOSITORIES)}, dinov2-small, "
            "a ResNet's file of weights, or module:Class for a backbone of your own."
        )
    with files.reading(path):
        tensors = (
            _load_checkpoint(path) if path.suffix in _TORCH_SUFFIXES else safetensors.numpy.load_file(path)
        )
    try:
        return fold_resnet({_R3M_PREFIX.sub("", name): each for name, each in tensors.items()}, stages)
    except KeyError as error:
        raise UserError(
            f"{path} has no tensor {error}. Save a ResNet's state dict under torchvision's or timm's names."
        ) from None


def _load_checkpoint(path: Path) -> Tensors:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch. Install torch, or give a safetensors file.") from None
    saved = torch.load(path, map_location="cpu", weights_only=True)  # Runs none of the file's code.
    return {name: each.float().numpy() for name, each in saved.get("r3m", saved).items()}


def fold_resnet(tensors: Tensors, stages: int) -> dict[str, Any]:
    """Folds each batch norm into its convolution, which a frozen network allows."""

    def fold(convolution: str, norm: str) -> dict[str, np.ndarray]:
        kernel = tensors[f"{convolution}.weight"].astype(np.float32)
        gain, shift, mean, variance = (
            tensors[f"{norm}.{name}"].astype(np.float32)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        return {
            "kernel": np.ascontiguousarray(kernel.transpose(2, 3, 1, 0) * scale),
            "bias": shift - mean * scale,
        }

    weights: dict[str, Any] = {"stem": fold("conv1", "bn1")}
    for stage in range(1, stages + 1):
        blocks = weights[f"stage{stage}"] = {}
        for index in itertools.count():
            name = f"layer{stage}.{index}"
            if index and f"{name}.conv1.weight" not in tensors:
                break
            depth = 3 if f"{name}.conv3.weight" in tensors else 2
            block = {f"conv{i}": fold(f"{name}.conv{i}", f"{name}.bn{i}") for i in range(1, depth + 1)}
            if f"{name}.downsample.0.weight" in tensors:
                block["shortcut"] = fold(f"{name}.downsample.0", f"{name}.downsample.1")
            blocks[f"block{index}"] = block
    return weights


def random_resnet() -> dict[str, np.ndarray]:
    """A narrow, untrained ResNet-10 for runs that must work offline."""
    rng = np.random.default_rng(0)
    tensors: dict[str, np.ndarray] = {}

    def add(convolution: str, norm: str, outputs: int, inputs: int, side: int) -> None:
        deviation = np.sqrt(2 / (inputs * side**2))
        tensors[f"{convolution}.weight"] = rng.normal(0, deviation, (outputs, inputs, side, side))
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{name}"] = rng.normal(centre, 0.1, outputs)

    widths = (8, 8, 16, 32, 64)
    add("conv1", "bn1", widths[0], 3, 7)
    for stage, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=1):
        name = f"layer{stage}.0"
        add(f"{name}.conv1", f"{name}.bn1", outputs, inputs, 3)
        add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
        if inputs != outputs:
            add(f"{name}.downsample.0", f"{name}.downsample.1", outputs, inputs, 1)
    return tensors
