"""A policy on disk: one folder with its head, model, backbone and tokenizer."""

from pathlib import Path

import numpy as np

from ec2_jax.config import from_dict, to_dict
from ec2_jax.plugins import Trust
from ec2_jax.policy.core import BatchedPolicy, Card
from ec2_jax.policy.model import import_model
from ec2_jax.policy.readme import write_readme
from ec2_jax.storage import files
from ec2_jax.storage.tensors import read_described, write_described


def export_policy(policy: BatchedPolicy, folder: Path) -> None:
    instructions = {
        task: [each if isinstance(each, str) else each.tolist() for each in own]
        for task, own in policy.instructions.items()
    }
    with files.atomically(folder) as partial:
        policy.model.save(partial / "model")
        description = {"card": to_dict(policy.card), "instructions": instructions}
        write_described(partial, "policy", description, {"head": policy.variables})
        write_readme(policy, partial)


def import_policy(folder: Path, trust: Trust = ()) -> BatchedPolicy:
    description = files.read_manifest(folder, "policy")
    with files.reading(folder, naming=True):
        card = from_dict(Card, description["card"])
        instructions = {
            task: [each if isinstance(each, str) else np.array(each, np.float32) for each in own]
            for task, own in description["instructions"].items()
        }
        model = import_model(folder / "model", trust, card.head)
        return BatchedPolicy(model, card, read_described(folder, "head", description), instructions)
