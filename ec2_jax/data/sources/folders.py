"""The files in a user's folder, and what among them was passed over."""

import collections
from pathlib import Path
from typing import NamedTuple

from ec2_jax.data.sources.keys import natural_order

BROKEN_LINK = "it is a link to nothing"


class Contents(NamedTuple):
    files: list[Path]
    skipped: dict[Path, str]  # Files and whole folders, with the reason.


def contents(folder: Path) -> Contents:
    """Follows links to folders, but enters no folder twice."""
    found, skipped, entered = [], {}, set()
    waiting, home = collections.deque([folder]), folder.resolve()
    while waiting:
        current = waiting.popleft()
        if (real := current.resolve()) in entered or real in home.parents:
            skipped[current] = "it links to a folder that is already read, or that holds this one"
            continue
        entered.add(real)
        for path in sorted(current.iterdir()):
            if is_hidden(path):
                skipped[path] = "it is hidden"
            elif path.is_file():
                found.append(path)
            elif not path.is_dir():
                skipped[path] = "it is not a regular file" if path.exists() else BROKEN_LINK
            elif path.is_symlink():
                waiting.append(path)  # Last, so that a folder goes by its own name.
            else:
                waiting.appendleft(path)
    return Contents(sorted(found, key=natural_order), skipped)


def is_hidden(path: Path) -> bool:
    """Such as the `._` twins that a Mac leaves beside videos, and the lock on a sheet that Excel has open."""
    return path.name.startswith((".", "__MACOSX", "~$"))


def listing(folder: Path) -> list[Path]:
    return contents(folder).files
