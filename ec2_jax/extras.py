"""Names the extra to install when the light install lacks a library."""

import contextlib
from collections.abc import Iterator

from ec2_jax.errors import UserError


@contextlib.contextmanager
def needing_full_install(work: str) -> Iterator[None]:
    """For our own imports. Around a user's module, it would blame the wrong thing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{work} needs {error.name}, which the light install leaves out. Install the `full` extra: "
            "run pip install '.[full]' in the project's folder."
        ) from error
