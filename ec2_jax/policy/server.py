"""Serves a policy over openpi's WebSocket protocol, with a thread and an episode for each connection."""

import contextlib
import functools
import hmac
import ipaddress
import logging
import socket
from http import HTTPStatus
from typing import Any

from websockets import CloseCode, ConnectionClosed, Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from ec2_jax.config import to_dict
from ec2_jax.errors import UserError
from ec2_jax.policy import wire
from ec2_jax.policy.conversation import Conversation
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.observations import Keys
from ec2_jax.policy.streaming import Policy

API_KEY_VARIABLE = "EC2_JAX_API_KEY"  # Not a flag, which every user of the machine could read.

_LOG = logging.getLogger(__name__)
_MOST_BYTES = 2**26  # Of a message: ten 1080p frames.
_CLOSE_SECONDS = 1  # To wait for a client's farewell.


def claim_address(host: str, port: int, api_key: str) -> socket.socket:
    """Bound but not listening: a busy port is reported at once, and clients wait for a warm policy."""
    claimed = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claimed.bind((host, port))
    except (OSError, OverflowError, TypeError) as error:
        claimed.close()
        raise UserError(f"Cannot use {host} port {port}: {error}. Choose another --host or --port.") from None
    if not api_key and not ipaddress.ip_address(claimed.getsockname()[0]).is_loopback:
        claimed.close()
        raise UserError(
            f"On {host!r} other machines could reach the policy. Set {API_KEY_VARIABLE} to a secret, "
            "and give the client the same api_key."
        )
    return claimed


def listen(
    policy: BatchedPolicy, address: socket.socket, keys: Keys, prompt: str | None = None, api_key: str = ""
) -> Server:
    """Warms the policy, then listens. The caller runs `serve_forever`."""
    if prompt is not None:
        Policy(policy).reset(prompt)
    for instruction in policy.instruction_shapes():
        Policy(policy).begin(instruction)
    if policy.matcher:
        policy.matcher.encoder.warm()
    metadata = wire.pack(_metadata(policy, keys))
    address.listen()
    return serve(
        lambda connection: _converse(connection, metadata, Conversation(policy, keys, prompt)),
        sock=address,
        process_request=functools.partial(_admit, api_key),
        compression=None,
        server_header=None,
        max_size=_MOST_BYTES,
        max_queue=2,
        close_timeout=_CLOSE_SECONDS,
    )


def _metadata(policy: BatchedPolicy, keys: Keys) -> dict[str, Any]:
    return {
        **to_dict(policy.card),
        "cameras": policy.card.cameras,
        "chunk": policy.card.chunk,
        "tasks": list(policy.instructions),
        "keys": {"cameras": keys.cameras, "state": keys.state, "prompt": keys.prompt},
    }


def _admit(api_key: str, connection: ServerConnection, request: Request) -> Response | None:
    # Any page that the user opens can reach loopback, but a browser always says which page is asking.
    if "Origin" in request.headers:
        return connection.respond(HTTPStatus.FORBIDDEN, "Web pages may not connect. Send no Origin header.\n")
    if request.path == "/healthz":
        return connection.respond(HTTPStatus.OK, "OK\n")
    given = ", ".join(request.headers.get_all("Authorization")).encode(errors="surrogateescape")
    if api_key and not hmac.compare_digest(given, f"Api-Key {api_key}".encode()):
        return connection.respond(HTTPStatus.UNAUTHORIZED, "Send the header Authorization: Api-Key KEY.\n")
    return None


def _converse(connection: ServerConnection, metadata: bytes, conversation: Conversation) -> None:
    with contextlib.suppress(ConnectionClosed):
        connection.send(metadata)
        for message in connection:
            try:
                reply = conversation.reply(wire.unpack(message))
            except UserError as error:
                _LOG.warning("Refused a request: %r", str(error))
                connection.send(str(error))
                connection.close(CloseCode.INTERNAL_ERROR, "The request was refused.")
                return
            connection.send(wire.pack(reply))
