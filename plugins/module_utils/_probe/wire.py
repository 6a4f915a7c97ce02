"""The TCP conversation between a probe and a peer's listener."""

from __future__ import annotations

import contextlib
import errno
import json
import socket
from typing import Any, Iterator

from .._model.traffic import ProbeError
from .._observe.names import family_of

_MAX_LINE_BYTES = 4096


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    """Turn a socket's error into a failure of the step `name`."""
    try:
        yield
    except socket.timeout:
        raise ProbeError(name, "no answer", errno.ETIMEDOUT) from None
    except OSError as error:
        raise ProbeError(name, error.strerror or str(error), error.errno) from None


class Wire:
    def __init__(self, connection: socket.socket, timeout_s: float) -> None:
        connection.settimeout(timeout_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self._reader = connection.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self.connection.close()

    def say(self, **message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def hear(self) -> dict[str, Any]:
        line = self._reader.readline(_MAX_LINE_BYTES)
        with contextlib.suppress(ValueError):
            if isinstance(message := json.loads(line), dict):
                return message
        raise ConnectionError("something else answered" if line else "the peer closed the connection")

    def read(self, size: int) -> bytes:
        return self._reader.read(size)

    def read_into(self, buffer: memoryview) -> int:
        return self._reader.readinto(buffer)


def connect(
    address: str, port: int, *, source: str | None, peer: str, token: str, service: str, timeout_s: float
) -> Wire:
    """Connect to the listener of `peer` and make sure that it is the one who answers."""
    with contextlib.ExitStack() as on_error:
        with step("connect"):
            wire = Wire(socket.socket(family_of(address)), timeout_s)
            on_error.callback(wire.close)
            if source:
                wire.connection.bind((source, 0))
            wire.connection.connect((address, port))
        with step("small"):
            wire.say(token=token, service=service)
            answered = wire.hear().get("node")
        if answered != peer:
            raise ProbeError("identity", f"{answered} answered instead")
        on_error.pop_all()
    return wire


def hold_port() -> socket.socket:
    """Keep a free port from other programs, for a server that is still to start. This socket never listens."""
    holder = socket.socket()
    holder.bind(("", 0))
    # Set only now, it lets in a server that asks for this very port, and nothing that asks for any.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder
