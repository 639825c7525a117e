"""Writes the float32 ONNX export's vectors. It needs onnxruntime: `python -m tests.reference_minilm`."""

import importlib
import json
from pathlib import Path

import huggingface_hub
import numpy as np
import tokenizers

PATH = Path(__file__).parent / "data" / "minilm_reference.json"
SENTENCES = ("Open the drawer.", "unplug the café's kettle, then " * 4 + "wait")
STRIDE = 8

if __name__ == "__main__":
    model, words = (
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    network, rows = importlib.import_module("onnxruntime").InferenceSession(model), []
    for sentence in SENTENCES:
        ids = np.int64([tokenizers.Tokenizer.from_file(words).compile().encode(sentence, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = network.run(None, inputs)[0][0].mean(0, dtype=float)
        rows.append((mean / np.linalg.norm(mean))[::STRIDE].round(5).tolist())
    PATH.write_text(json.dumps(rows) + "\n")
