"""Names the extra to install when the light install lacks a library."""

import contextlib
import importlib.util
from collections.abc import Iterator

from ec2_jax.errors import UserError


@contextlib.contextmanager
def needing_full_install(work: str) -> Iterator[None]:
    """For our own imports. Around a user's module, it would blame the wrong thing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise _missing(work, str(error.name).partition(".")[0]) from error


def check_installed(work: str, library: str, extra: str = "full") -> None:
    """For a library that only another process imports, or that is slow to import."""
    if not importlib.util.find_spec(library):
        raise _missing(work, library, extra)


def _missing(work: str, library: str, extra: str = "full") -> UserError:
    install = "light" if extra == "full" else "usual"
    return UserError(
        f"{work} needs {library}, which the {install} install leaves out. Install the `{extra}` extra: "
        f"run pip install '.[{extra}]' in the project's folder."
    )
