"""The errors that end a command with one message and no traceback."""

import difflib
from collections.abc import Collection


class UserError(ValueError):
    """Bad input or setup. The message names the cause and the remedy."""


class NonFiniteError(UserError):
    """A NaN or an infinity in the physics, a loss, an input or an action."""


class UnknownInstructionError(UserError):
    """A sentence matches none of a policy's tasks, or more than one."""


class Preempted(BaseException):
    """SIGTERM came, and what could be saved is saved. Like Ctrl-C, it passes `except Exception`."""


def check_choice(kind: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise UserError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def check_setting(owner: str, key: str, known: Collection[str]) -> None:
    if key not in known:
        close = difflib.get_close_matches(key, known, cutoff=0.4) or sorted(known)
        raise UserError(f"{owner} has no setting {key!r}. Did you mean one of: {', '.join(close)}?")
