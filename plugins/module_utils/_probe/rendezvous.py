"""Where ranks without torch meet: each keeps a TCP connection to rank 0."""

from __future__ import annotations

import contextlib
import hmac
import selectors
import socket
import struct
import time
from typing import Any, Iterator

from .._model.traffic import GroupRequest
from .._observe.names import family_of
from .rank import PeerError
from .wire import Wire

_GREETING = struct.Struct("!16sI")
"""The secret and the rank."""
_MOST_STRANGERS = 64
_RETRY_S = 0.2


def _greeted_rank(connection: socket.socket, secret: str) -> int | None:
    with contextlib.suppress(OSError, struct.error):
        given, rank = _GREETING.unpack(connection.recv(_GREETING.size, socket.MSG_DONTWAIT))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        return int(rank) if hmac.compare_digest(given, secret.encode()) else None
    return None


def _admit(order: GroupRequest, secret: str, deadline: float) -> dict[int, socket.socket]:
    """Return a connection from every other rank. A stranger who connects and says nothing delays nobody."""
    place, family = (order.master_address, order.master_port), family_of(order.master_address)
    missing, admitted = set(range(1, order.world_size)), {}
    silent: list[socket.socket] = []
    with socket.create_server(place, family=family, backlog=4096) as server, selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        while missing and (left_s := deadline - time.monotonic()) > 0:
            ready = [key.fileobj for key, _events in selector.select(left_s)]
            if server in ready:
                silent.append(server.accept()[0])
                # It counts as readable only once the whole greeting is there.
                silent[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _GREETING.size)
                selector.register(silent[-1], selectors.EVENT_READ)
            oldest = silent[: -len(missing) - _MOST_STRANGERS]
            for connection in [item for item in silent if item in ready or item in oldest]:
                silent.remove(connection)
                selector.unregister(connection)
                if (rank := _greeted_rank(connection, secret)) is not None and rank in missing:
                    missing.remove(rank)
                    admitted[rank] = connection
                else:
                    connection.close()
    if missing:
        raise PeerError(f"timed out waiting for {len(missing)} of {order.world_size} ranks, first {min(missing)}")
    return admitted


def _connect(order: GroupRequest, deadline: float) -> socket.socket:
    """Connect to rank 0, which may not have started yet."""
    while True:
        try:
            timeout_s = max(deadline - time.monotonic(), _RETRY_S)
            return socket.create_connection((order.master_address, order.master_port), timeout_s)
        except OSError as error:
            if time.monotonic() > deadline:
                place = f"{order.master_address} port {order.master_port}"
                raise PeerError(f"timed out trying to reach rank 0 at {place}: {error}") from None
            time.sleep(_RETRY_S)


@contextlib.contextmanager
def _talking_to(rank: int) -> Iterator[None]:
    """Turn a socket error into a PeerError that names the rank."""
    try:
        yield
    except socket.timeout:
        raise PeerError(f"timed out waiting for rank {rank}") from None
    except OSError:
        raise PeerError(f"the connection was closed by rank {rank}") from None


class Rendezvous:
    def __init__(self, order: GroupRequest, rank: int, secret: str) -> None:
        """Return once all ranks have come."""
        deadline, self._leads = time.monotonic() + order.join_timeout_s, rank == 0
        connections = _admit(order, secret, deadline) if self._leads else {0: _connect(order, deadline)}
        self._peers = {peer: Wire(connection, order.join_timeout_s) for peer, connection in connections.items()}
        if not self._leads:
            with _talking_to(0):
                connections[0].sendall(_GREETING.pack(secret.encode(), rank))
        self.broadcast("all have come")
        for connection in connections.values():
            connection.settimeout(order.timeout_s)

    def _say(self, value: Any) -> None:
        for rank, wire in self._peers.items():
            with _talking_to(rank):
                wire.say(value=value)

    def _hear(self) -> list[Any]:
        values = []
        for rank, wire in self._peers.items():
            with _talking_to(rank):
                values.append(wire.hear()["value"])
        return values

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value."""
        if not self._leads:
            return self._hear()[0]
        self._say(value)
        return value

    def barrier(self) -> None:
        if self._leads:
            self._hear()
        else:
            self._say("here")
        self.broadcast("all are here")
