"""The one style of progress bar."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress_bar(description: str, total: int, items: Iterable[Any] | None = None, **options: Any) -> Any:
    # Short work shows nothing, and a log file gets few lines.
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(items, description, total, delay=1.0, mininterval=interval, **options)
