"""The errors that end a command with one message and no traceback."""

from collections.abc import Collection


class UserError(ValueError):
    """Bad input or setup. The message names the cause and the remedy."""


class NonFiniteError(UserError):
    """A NaN or an infinity in the physics, a loss, an input or an action."""


class Preempted(BaseException):
    """SIGTERM came, and what could be saved is saved. Like Ctrl-C, it passes `except Exception`."""


def check_choice(kind: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise UserError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")
