"""Files from the Hugging Face Hub."""

from pathlib import Path

import huggingface_hub

from ec2_jax.errors import UserError


def download(repository: str, filename: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename))
    except Exception as error:
        raise UserError(
            f"Cannot download {filename} from {repository} on huggingface.co ({error}). "
            "Connect once, so that it is cached; the `smoke` preset needs no download."
        ) from error


def download_dataset(repository: str) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(repository, repo_type="dataset"))
    except Exception as error:
        raise UserError(
            f"{repository} does not exist here, and huggingface.co did not give a dataset of that name "
            f"({error}). Check the path, or the id and your login."
        ) from error
