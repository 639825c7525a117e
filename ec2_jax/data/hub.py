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
