"""The socket over which successive Ansible tasks reach one node's supervisor.

It is an abstract Unix socket, so there is no file to clean up. Both sides insist that the other is the same user.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
from typing import Any

from .._model.codec import encode
from .channel import MAX_MESSAGE_BYTES, STUB, ChannelError, Child

_START_TIMEOUT_S = 60


def _address(name: str) -> str:
    return f"\0railyard-{name}"


def listen(name: str) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    server.bind(_address(name))
    server.listen(8)
    return server


def is_own_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def send(connection: socket.socket, message: Any) -> None:
    connection.sendall(json.dumps(message, default=encode).encode() + b"\n")


def receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as stream:
        line = stream.readline(MAX_MESSAGE_BYTES)
    if not line.endswith(b"\n"):
        raise ConnectionError("the connection closed early")
    return json.loads(line)


def start_supervisor(name: str, sources: dict[str, str], lease_s: float) -> None:
    child = Child([sys.executable, "-I", "-B", "-c", STUB], cwd="/")
    child.load(sources, "_agent.supervisor", {"name": name, "lease_s": lease_s}, _START_TIMEOUT_S)
    child.receive(_START_TIMEOUT_S)
    child.process.stdin.close()
    child.process.wait()


def call(name: str, request: dict[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        # The supervisor enforces the request's own timeout, and needs some time beyond it to say so.
        connection.settimeout(3 * request["timeout_s"] + 30)
        try:
            connection.connect(_address(name))
            if not is_own_user(connection):
                raise ChannelError("its socket belongs to another user")
            send(connection, request)
            return receive(connection)
        except OSError as error:
            raise ChannelError(f"it expired, was killed or its node restarted ({error})") from None
