"""Files from the Hugging Face Hub, each from one commit."""

import logging
import re
from pathlib import Path

import huggingface_hub

from ec2_jax.errors import UserError
from ec2_jax.storage import files, remote

_LOG = logging.getLogger(__name__)
# A branch can move, and the features and tokens would then change under the same name.
MODEL_COMMITS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?")
_commits: dict[tuple[str, str], str] = {}  # A command opens its inputs several times.


def download(repository: str, filename: str) -> Path:
    commit = MODEL_COMMITS[repository]
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=commit))
    except Exception as error:
        raise UserError(
            f"Cannot download {filename} from {repository} on huggingface.co ({error}). "
            "Connect once, so that it is cached; the `smoke` preset needs no download."
        ) from error


def is_id(name: files.PathLike) -> bool:
    """`OWNER/NAME` or `OWNER/NAME@REVISION`. With a folder called OWNER here, it is a path."""
    return isinstance(name, str) and bool(_ID.fullmatch(name)) and not Path(name).parent.exists()


def locate(name: files.PathLike, kind: str) -> Path:
    """The local folder of a policy or a model. From the Hub come only manifests and weights, never code."""
    if not is_id(name):
        return remote.local(name)
    own = ["model.json", "model.safetensors", "backbone.safetensors"]
    if kind == "policy":
        own = ["policy.json", "head.safetensors", "sentences.safetensors", *(f"model/{file}" for file in own)]
    return snapshot(str(name), kind, own)


def snapshot(name: str, kind: str, only: list[str] | None = None) -> Path:
    """Takes `ID` or `ID@REVISION`. A branch or tag stays at the commit that this process first found."""
    repository, _, revision = name.partition("@")
    try:
        found = huggingface_hub.snapshot_download(
            repository,
            repo_type="dataset" if kind == "dataset" else "model",
            revision=_commits.get((kind, name), revision or None),
            allow_patterns=only,
        )
    except Exception as error:
        raise UserError(
            f"{name} does not exist here, and huggingface.co did not give a {kind} of that name "
            f"({error}). Check the path, or the id, the revision and your login."
        ) from error
    folder = Path(found)
    if only and not (folder / only[0]).exists():
        raise UserError(
            f"{name} on huggingface.co has no {only[0]}, so it is no ec2_jax {kind}. Check the id."
        )
    if (kind, name) not in _commits:
        _commits[kind, name] = folder.name  # The Hub's cache names a snapshot after its commit.
        _LOG.info("Reading %s@%s. Give that name to get the same files again.", repository, folder.name)
    return folder
