"""The passive side of the path checks. Listeners bind only the addresses given, and serve only the run's token."""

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
_MOST_GREETING_BYTES = 256
_MOST_STRANGERS = 512


class Listeners:
    """One thread hears all greetings. Whoever has not shown the token holds only a descriptor, and not for long."""

    def __init__(
        self,
        node: str,
        token: str,
        tcp_addresses: list[str],
        rdma_cm_addresses: list[str],
        port: int = 0,
        services: Sequence[str] = ("tcp",),
    ) -> None:
        """`services` are the modules of this package whose `serve` a peer may ask for."""
        self._services = {name: importlib.import_module(f".{name}", __package__).serve for name in services}
        self._node = node
        self._port = port
        self._token = token
        self._selector = selectors.DefaultSelector()
        self._strangers: dict[socket.socket, bytes] = {}
        self._most_strangers = min(_MOST_STRANGERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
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
        threading.Thread(target=self._greet_forever, daemon=True).start()

    def _listen_tcp(self, address: str) -> int:
        server = socket.create_server((address, self._port), family=family_of(address), backlog=1024)
        server.setblocking(False)
        self._selector.register(server, selectors.EVENT_READ, self._accept)
        return int(server.getsockname()[1])

    def _greet_forever(self) -> None:
        while True:
            for key, _events in self._selector.select():
                key.data(key.fileobj)

    def _accept(self, server: socket.socket) -> None:
        try:
            connection = server.accept()[0]
        except OSError:
            # Out of descriptors, it waits for a session to end.
            time.sleep(0.01)
            return
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ, self._hear)
        self._strangers[connection] = b""
        if len(self._strangers) > self._most_strangers:
            self._release(next(iter(self._strangers))).close()

    def _release(self, connection: socket.socket) -> socket.socket:
        del self._strangers[connection]
        self._selector.unregister(connection)
        return connection

    def _hear(self, connection: socket.socket) -> None:
        if connection not in self._strangers:
            return
        try:
            piece = connection.recv(_MOST_GREETING_BYTES)
        except OSError:
            piece = b""
        said = self._strangers[connection] = self._strangers[connection] + piece
        if piece and b"\n" not in piece and len(said) < _MOST_GREETING_BYTES:
            return
        self._release(connection)
        if service := self._service_asked(said):
            threading.Thread(target=self._serve, args=(connection, service), daemon=True).start()
        else:
            connection.close()

    def _service_asked(self, greeting: bytes) -> str | None:
        try:
            asked = json.loads(greeting)
            return asked["service"] if hmac.compare_digest(asked["token"], self._token) else None
        except (ValueError, LookupError, TypeError):
            return None

    def _serve(self, connection: socket.socket, service: str) -> None:
        # The client reports whatever goes wrong in a session.
        with contextlib.suppress(OSError), connection, contextlib.closing(Wire(connection, _SESSION_TIMEOUT_S)) as wire:
            wire.say(node=self._node)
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
