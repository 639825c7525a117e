"""Writes data/dinov2_reference.json: `python -m tests.reference_dinov2`, with transformers installed."""

import json
from pathlib import Path

import numpy as np

from tests.reference_resnet import sample

PATH = Path(__file__).parent / "data" / "dinov2_reference.json"
SIZES = (126, 224)


def image(size):
    rows, columns, colours = np.indices((size, size, 3))
    return (127.5 + 127 * np.sin(rows * (1 + colours) / 19 + (columns / 43) ** 2)).astype(np.uint8)


if __name__ == "__main__":
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    reference = {}
    for size in SIZES:
        pixels = (image(size) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        with torch.no_grad():
            tokens = model(torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]).last_hidden_state
        reference[size] = (
            sample(tokens[0, 1:].double().numpy().reshape(size // 14, size // 14, -1)).round(5).tolist()
        )
    PATH.write_text(json.dumps(reference) + "\n")
