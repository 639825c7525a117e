"""Writes data/resnet_reference.json from timm: `python -m tests.reference_resnet`, with timm installed."""

import json
from pathlib import Path

import numpy as np

PATH = Path(__file__).parent / "data" / "resnet_reference.json"
SAMPLES = 48


def image():
    rows, columns, colours = np.indices((72, 72, 3))
    return (127.5 + 127 * np.sin(rows * (1 + colours) / 9 + (columns / 13) ** 2)).astype(np.uint8)


def sample(maps):
    """Values from all over [height, width, channel] maps, then the mean of each row and column."""
    spread = maps.ravel()[np.linspace(0, maps.size - 1, SAMPLES).astype(int)]
    return np.concatenate([spread, maps.mean((1, 2)), maps.mean((0, 2))])


if __name__ == "__main__":
    import timm
    import torch

    reference = {}
    for name in ("resnet18", "resnet50"):
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True, features_only=True).eval()
        pixels = (image() / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        with torch.no_grad():
            stages = model(torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None])[1:]
        reference[name] = [
            sample(maps[0].permute(1, 2, 0).double().numpy()).round(5).tolist() for maps in stages
        ]
    PATH.write_text(json.dumps(reference) + "\n")
