"""Files from the Hugging Face Hub, each from one commit."""

import logging
from pathlib import Path

import huggingface_hub

from ec2_jax.errors import UserError

_LOG = logging.getLogger(__name__)
# A branch can move, and the features and tokens would then change under the same name.
MODEL_COMMITS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}
_dataset_commits: dict[str, str] = {}  # A command opens its dataset several times.


def download(repository: str, filename: str) -> Path:
    commit = MODEL_COMMITS[repository]
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=commit))
    except Exception as error:
        raise UserError(
            f"Cannot download {filename} from {repository} on huggingface.co ({error}). "
            "Connect once, so that it is cached; the `smoke` preset needs no download."
        ) from error


def download_dataset(name: str) -> Path:
    """Takes `ID` or `ID@REVISION`. A branch or tag stays at the commit that this process first found."""
    repository, _, revision = name.partition("@")
    pinned = _dataset_commits.get(name, revision or None)
    try:
        snapshot = Path(huggingface_hub.snapshot_download(repository, repo_type="dataset", revision=pinned))
    except Exception as error:
        raise UserError(
            f"{name} does not exist here, and huggingface.co did not give a dataset of that name "
            f"({error}). Check the path, or the id, the revision and your login."
        ) from error
    if name not in _dataset_commits:
        _dataset_commits[name] = snapshot.name  # The Hub's cache names a snapshot after its commit.
        _LOG.info("Reading %s@%s. Give that name to get the same files again.", repository, snapshot.name)
    return snapshot
