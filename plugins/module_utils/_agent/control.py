"""The socket over which successive Ansible tasks reach one node's supervisor.

It is an abstract Unix socket, so there is no file to clean up. Both sides insist that the other is the same user.
"""

from __future__ import annotations

import json
import os
import socket
import struct
from typing import Any, Callable

MAX_MESSAGE_BYTES = 32 << 20


def address(name: str) -> str:
    return f"\0railyard-{name}"


def listen(name: str) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    server.bind(address(name))
    server.listen(8)
    return server


def is_own_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def send(connection: socket.socket, message: Any, default: Callable[[Any], Any] | None = None) -> None:
    connection.sendall(json.dumps(message, default=default).encode() + b"\n")


def receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as stream:
        line = stream.readline(MAX_MESSAGE_BYTES)
    if not line.endswith(b"\n"):
        raise ConnectionError("the connection closed early")
    return json.loads(line)
