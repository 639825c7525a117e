"""A policy on disk: one folder with its head, model, backbone and tokenizer."""

from pathlib import Path

import numpy as np

from ec2_jax import files
from ec2_jax.config import from_dict, to_dict
from ec2_jax.policy.core import BatchedPolicy, Card
from ec2_jax.policy.model import load_model
from ec2_jax.policy.tensors import load_tree, save_tree


def export_policy(policy: BatchedPolicy, folder: Path) -> None:
    instructions = {
        task: [each if isinstance(each, str) else each.tolist() for each in own]
        for task, own in policy.instructions.items()
    }
    with files.atomically(folder) as partial:
        policy.model.save(partial / "model")
        save_tree(partial / "head.safetensors", policy.variables)
        files.write_manifest(partial, "policy", {"card": to_dict(policy.card), "instructions": instructions})


def import_policy(folder: Path) -> BatchedPolicy:
    description = files.read_manifest(folder, "policy")
    with files.reading(folder):
        card = from_dict(Card, description["card"])
        instructions = {
            task: [each if isinstance(each, str) else np.array(each, np.float32) for each in own]
            for task, own in description["instructions"].items()
        }
    return BatchedPolicy(
        load_model(folder / "model"), card, load_tree(folder / "head.safetensors"), instructions
    )
