"""SIGTERM, which schedulers send shortly before they take a machine away."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ec2_jax.runtime import hosts


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Notes the signal instead of acting on it. Yields a function that says if any host has had it."""
    noted = threading.Event()

    def note(*_: Any) -> None:
        noted.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may handle signals.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, note))
        yield lambda: any(hosts.gather(noted.is_set()))
