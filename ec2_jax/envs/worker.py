"""A simulation process. It answers its parent's calls, and ends when the parent does."""

import os
import pkgutil
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from ec2_jax.errors import UserError


def serve(connection: Connection, number: int, service_path: str) -> None:
    service = None
    while True:
        method, arguments = connection.recv()
        reply: Any
        try:
            service = service or pkgutil.resolve_name(service_path)(number)
            reply = getattr(service, method)(*arguments)
        except (UserError, OSError) as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"A simulation worker failed:\n{traceback.format_exc()}")
        connection.send(reply)


if __name__ == "__main__":
    # Ctrl-C and a scheduler's SIGTERM reach every process of a job, and are the parent's to handle.
    for notice in (signal.SIGINT, signal.SIGTERM):
        signal.signal(notice, signal.SIG_IGN)
    try:
        serve(Connection(int(sys.argv[1])), int(sys.argv[2]), sys.argv[3])
    except (EOFError, ConnectionError):
        os._exit(0)  # Skips the GL destructors, which print tracebacks at exit.
