"""The server side of the path checks. Listeners bind only the given addresses, and require the run's token."""

from __future__ import annotations

import contextlib
import hmac
import importlib
import json
import resource
import selectors
import socket
import threading
import time
from typing import Sequence

from .._model.traffic import Listening, ProbeError
from .._observe.names import family_of
from . import rdma_cm
from .probe import Probe
from .wire import Wire, hold_port

_SESSION_TIMEOUT_S = 120
_MAX_HANDSHAKE_BYTES = 256
_MAX_UNAUTHENTICATED = 512


class Listeners:
    """The TCP and rdma_cm listeners of one node.

    One thread reads all handshakes, so an unauthenticated client holds only a file descriptor, and only briefly.
    """

    def __init__(
        self,
        node: str,
        token: str,
        tcp_addresses: list[str],
        rdma_cm_addresses: list[str],
        port: int = 0,
        services: Sequence[str] = ("tcp",),
    ) -> None:
        """Start listening. `services` are the modules of this package whose `serve` a peer may request."""
        self._services = {name: importlib.import_module(f".{name}", __package__).serve for name in services}
        self._node = node
        self._port = port
        self._token = token
        self._selector = selectors.DefaultSelector()
        self._unauthenticated: dict[socket.socket, bytes] = {}
        self._max_unauthenticated = min(_MAX_UNAUTHENTICATED, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self.tcp_ports: dict[str, int] = {}
        self.rdma_cm_ports: dict[str, int] = {}
        self.errors: dict[str, str] = {}
        for kind, addresses, ports, listen in (
            ("tcp", tcp_addresses, self.tcp_ports, self._listen_tcp),
            ("rdma_cm", rdma_cm_addresses, self.rdma_cm_ports, lambda address: rdma_cm.listen(address, token)),
        ):
            for address in addresses:
                try:
                    ports[address] = listen(address)
                except (OSError, ProbeError) as error:
                    self.errors[f"{kind} {address}"] = str(error)
        threading.Thread(target=self._poll_forever, daemon=True).start()

    def _listen_tcp(self, address: str) -> int:
        server = socket.create_server((address, self._port), family=family_of(address), backlog=1024)
        server.setblocking(False)
        self._selector.register(server, selectors.EVENT_READ, self._accept)
        return int(server.getsockname()[1])

    def _poll_forever(self) -> None:
        while True:
            for key, _events in self._selector.select():
                key.data(key.fileobj)

    def _accept(self, server: socket.socket) -> None:
        try:
            connection = server.accept()[0]
        except OSError:
            # Out of file descriptors: wait for a session to end.
            time.sleep(0.01)
            return
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ, self._read_handshake)
        self._unauthenticated[connection] = b""
        if len(self._unauthenticated) > self._max_unauthenticated:
            self._release(next(iter(self._unauthenticated))).close()

    def _release(self, connection: socket.socket) -> socket.socket:
        del self._unauthenticated[connection]
        self._selector.unregister(connection)
        return connection

    def _read_handshake(self, connection: socket.socket) -> None:
        if connection not in self._unauthenticated:
            return
        try:
            chunk = connection.recv(_MAX_HANDSHAKE_BYTES)
        except OSError:
            chunk = b""
        received = self._unauthenticated[connection] = self._unauthenticated[connection] + chunk
        if chunk and b"\n" not in chunk and len(received) < _MAX_HANDSHAKE_BYTES:
            return
        self._release(connection)
        if service := self._requested_service(received):
            threading.Thread(target=self._serve, args=(connection, service), daemon=True).start()
        else:
            connection.close()

    def _requested_service(self, handshake: bytes) -> str | None:
        try:
            request = json.loads(handshake)
            return request["service"] if hmac.compare_digest(request["token"], self._token) else None
        except (ValueError, LookupError, TypeError):
            return None

    def _serve(self, connection: socket.socket, service: str) -> None:
        # The client reports whatever goes wrong in a session.
        with contextlib.suppress(OSError), connection, contextlib.closing(Wire(connection, _SESSION_TIMEOUT_S)) as wire:
            wire.send(node=self._node)
            self._services[service](wire)


class ListenProbe(Probe):
    def listen(
        self, node: str, token: str, tcp: list[str], rdma_cm: list[str], services: list[str], backends: list[str]
    ) -> Listening:
        """Open the listeners, and reserve a port for the rendezvous of each all-reduce backend."""
        listeners = Listeners(node, token, tcp, rdma_cm, services=services)
        self._reserved = {backend: hold_port() for backend in backends}
        store_ports = {backend: held.getsockname()[1] for backend, held in self._reserved.items()}
        return Listening(listeners.tcp_ports, listeners.rdma_cm_ports, listeners.errors, store_ports)
