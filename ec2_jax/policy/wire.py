"""openpi's messages: msgpack, with a map standing for each NumPy array or scalar."""

from typing import Any

import msgpack
import numpy as np

from ec2_jax.errors import UserError
from ec2_jax.storage.files import brief

# One byte can stand for a Python list, so a message's size alone does not bound its memory.
_MOST_ITEMS = 10_000


def pack(message: Any) -> bytes:
    return msgpack.packb(message, default=_as_map)


def unpack(content: bytes | str) -> dict[Any, Any]:
    if isinstance(content, str):
        raise UserError("The message is text. Send a binary msgpack map, as openpi-client does.")
    items = 0

    def counted(container: Any) -> Any:
        nonlocal items
        if (items := items + len(container)) > _MOST_ITEMS:
            raise ValueError(f"it has more than {_MOST_ITEMS:,} items")
        return container

    try:
        message = msgpack.unpackb(
            content,
            object_hook=lambda fields: _from_map(counted(fields)),
            list_hook=counted,
            max_array_len=_MOST_ITEMS,
            max_map_len=_MOST_ITEMS,
        )
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise UserError(
            f"Cannot read the message: {brief(error) or 'it is not msgpack'}. "
            "Send a msgpack map with frames as NumPy arrays, as openpi-client does."
        ) from error
    if not isinstance(message, dict):
        raise UserError(f"The message is a {type(message).__name__}. Send a map of observations.")
    return message


def _as_map(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _from_map(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" not in fields:
        return fields
    if (dtype := np.dtype(fields[b"dtype"])).kind not in "biufSU":
        raise ValueError(f"it has an array of type {dtype}")
    array = np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])
    return array if array.ndim else array.item()
