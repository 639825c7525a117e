"""A policy on disk: one folder with its head, model, backbone, tokenizer and sentence encoder."""

from pathlib import Path

import numpy as np

from ec2_jax.config import from_dict, to_dict
from ec2_jax.plugins import Trust
from ec2_jax.policy.core import BatchedPolicy, Card
from ec2_jax.policy.matching import Matcher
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
        trees = {"head": policy.variables}
        if policy.matcher:
            description["taught"], trees["sentences"] = policy.matcher.taught, policy.matcher.to_arrays()
        write_described(partial, "policy", description, trees)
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
        matcher = None
        if taught := description.get("taught"):
            matcher = Matcher.from_arrays(taught, read_described(folder, "sentences", description))
        return BatchedPolicy(model, card, read_described(folder, "head", description), instructions, matcher)
