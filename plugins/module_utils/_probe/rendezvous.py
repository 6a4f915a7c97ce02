"""The rendezvous for ranks without torch. Each rank keeps a TCP connection to rank 0."""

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

_HANDSHAKE = struct.Struct("!16sI")
"""The secret and the rank."""
_MAX_UNAUTHENTICATED = 64
_RETRY_S = 0.2


def _authenticate(connection: socket.socket, secret: str) -> int | None:
    with contextlib.suppress(OSError, struct.error):
        given, rank = _HANDSHAKE.unpack(connection.recv(_HANDSHAKE.size, socket.MSG_DONTWAIT))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        return int(rank) if hmac.compare_digest(given, secret.encode()) else None
    return None


def _accept_ranks(request: GroupRequest, secret: str, deadline: float) -> dict[int, socket.socket]:
    """Return a connection from every other rank. A client that connects and sends nothing does not delay them."""
    address, family = (request.master_address, request.master_port), family_of(request.master_address)
    missing, accepted = set(range(1, request.world_size)), {}
    pending: list[socket.socket] = []
    with socket.create_server(address, family=family, backlog=4096) as server, selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        while missing and (left_s := deadline - time.monotonic()) > 0:
            ready = [key.fileobj for key, _events in selector.select(left_s)]
            if server in ready:
                pending.append(server.accept()[0])
                # Report the socket as readable only once the whole handshake has arrived.
                pending[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _HANDSHAKE.size)
                selector.register(pending[-1], selectors.EVENT_READ)
            oldest = pending[: -len(missing) - _MAX_UNAUTHENTICATED]
            for connection in [item for item in pending if item in ready or item in oldest]:
                pending.remove(connection)
                selector.unregister(connection)
                if (rank := _authenticate(connection, secret)) is not None and rank in missing:
                    missing.remove(rank)
                    accepted[rank] = connection
                else:
                    connection.close()
    if missing:
        raise PeerError(f"timed out waiting for {len(missing)} of {request.world_size} ranks, first {min(missing)}")
    return accepted


def _connect(request: GroupRequest, deadline: float) -> socket.socket:
    """Connect to rank 0, which may not have started yet."""
    while True:
        try:
            timeout_s = max(deadline - time.monotonic(), _RETRY_S)
            return socket.create_connection((request.master_address, request.master_port), timeout_s)
        except OSError as error:
            if time.monotonic() > deadline:
                address = f"{request.master_address} port {request.master_port}"
                raise PeerError(f"timed out trying to reach rank 0 at {address}: {error}") from None
            time.sleep(_RETRY_S)


@contextlib.contextmanager
def _peer_errors(rank: int) -> Iterator[None]:
    """Turn a socket error into a PeerError that names the rank."""
    try:
        yield
    except socket.timeout:
        raise PeerError(f"timed out waiting for rank {rank}") from None
    except OSError:
        raise PeerError(f"the connection was closed by rank {rank}") from None


class Rendezvous:
    def __init__(self, request: GroupRequest, rank: int, secret: str) -> None:
        """Block until all ranks have joined."""
        deadline, self._is_root = time.monotonic() + request.join_timeout_s, rank == 0
        connections = _accept_ranks(request, secret, deadline) if self._is_root else {0: _connect(request, deadline)}
        self._peers = {peer: Wire(connection, request.join_timeout_s) for peer, connection in connections.items()}
        if not self._is_root:
            with _peer_errors(0):
                connections[0].sendall(_HANDSHAKE.pack(secret.encode(), rank))
        self.broadcast("joined")
        for connection in connections.values():
            connection.settimeout(request.timeout_s)

    def _send(self, value: Any) -> None:
        for rank, wire in self._peers.items():
            with _peer_errors(rank):
                wire.send(value=value)

    def _receive(self) -> list[Any]:
        values = []
        for rank, wire in self._peers.items():
            with _peer_errors(rank):
                values.append(wire.receive()["value"])
        return values

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value."""
        if not self._is_root:
            return self._receive()[0]
        self._send(value)
        return value

    def barrier(self) -> None:
        if self._is_root:
            self._receive()
        else:
            self._send("here")
        self.broadcast("all are here")
