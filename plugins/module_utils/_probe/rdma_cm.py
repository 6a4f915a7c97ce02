"""The rdma_cm handshake, through librdmacm itself.

pyverbs exposes neither an event's status nor the channel's file descriptor, and the status identifies the cause.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hmac
import os
import select
import socket
import struct
import threading
from ctypes import POINTER, c_char_p, c_int, c_void_p
from typing import Any, NamedTuple

from .._model.traffic import ProbeError, ProbeStep
from .._observe.names import family_of
from .._observe.rdma import load_library

_PORT_SPACE_TCP = 0x0106
_NO_LISTENER = 8
_REJECTIONS = {_NO_LISTENER: "no listener", 10: "stale connection", 28: "refused by the peer's kernel or application"}

# The ibv_qp_init_attr of the smallest reliable-connected queue pair. The handshake would succeed with a made-up
# queue pair number, but the peer's kernel drops any live connection that has the same one.
_QUEUE_PAIR = struct.pack("4P5Iii4x", 0, 0, 0, 0, 1, 1, 1, 1, 0, 2, 0)


class _RawEvent(ctypes.Structure):
    _fields_ = (
        *(("id", c_void_p), ("listen_id", c_void_p), ("event", c_int), ("status", c_int)),
        *(("private_data", c_void_p), ("private_data_bytes", ctypes.c_uint8)),
    )


class _RawId(ctypes.Structure):
    _fields_ = (("verbs", c_void_p), ("channel", c_void_p), ("context", c_void_p), ("queue_pair", c_void_p))


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "rdma_create_event_channel": (POINTER(c_int),),
    "rdma_destroy_event_channel": (None, POINTER(c_int)),
    "rdma_create_id": (c_int, POINTER(c_int), POINTER(c_void_p), c_void_p, c_int),
    "rdma_destroy_id": (c_int, c_void_p),
    "rdma_bind_addr": (c_int, c_void_p, c_char_p),
    "rdma_listen": (c_int, c_void_p, c_int),
    "rdma_get_src_port": (ctypes.c_uint16, c_void_p),
    "rdma_resolve_addr": (c_int, c_void_p, c_char_p, c_char_p, c_int),
    "rdma_resolve_route": (c_int, c_void_p, c_int),
    "rdma_create_qp": (c_int, c_void_p, c_void_p, c_char_p),
    "rdma_destroy_qp": (None, c_void_p),
    "rdma_connect": (c_int, c_void_p, c_char_p),
    "rdma_accept": (c_int, c_void_p, c_char_p),
    "rdma_get_cm_event": (c_int, POINTER(c_int), POINTER(POINTER(_RawEvent))),
    "rdma_ack_cm_event": (c_int, POINTER(_RawEvent)),
    "rdma_event_str": (c_char_p, c_int),
}


class _Event(NamedTuple):
    id: int
    name: str
    status: int
    private_data: bytes


@functools.lru_cache(maxsize=None)
def _library() -> ctypes.CDLL:
    if not (library := load_library("librdmacm.so.1", _SIGNATURES)):
        raise ProbeError("open", "librdmacm.so.1 does not load")
    return library


def _call_failed(step: ProbeStep, function: str) -> ProbeError:
    code = ctypes.get_errno()
    return ProbeError(step, f"{function} failed (-{code}, {os.strerror(code).lower()})", -code)


def _call(step: ProbeStep, function: str, *arguments: Any) -> None:
    if getattr(_library(), function)(*arguments):
        raise _call_failed(step, function)


def _sockaddr(address: str, port: int) -> bytes:
    family = family_of(address)
    flow_info = bytes(4) if family == socket.AF_INET6 else b""
    packed = struct.pack("H", family) + struct.pack("!H", port) + flow_info + socket.inet_pton(family, address)
    return packed.ljust(128, b"\0")


def _parameters(private_data: ctypes.Array[ctypes.c_char] | None = None) -> bytes:
    """Return a packed rdma_conn_param."""
    pointer, size = (ctypes.addressof(private_data), len(private_data)) if private_data else (0, 0)
    return struct.pack("P7BI4x", pointer, size, 1, 1, 0, 7, 7, 0, 0)


def _create_queue_pair(step: ProbeStep, cm_id: int | c_void_p) -> None:
    _call(step, "rdma_create_qp", cm_id, None, ctypes.create_string_buffer(_QUEUE_PAIR))


def _destroy(cm_id: int) -> None:
    if _RawId.from_address(cm_id).queue_pair:
        _library().rdma_destroy_qp(cm_id)
    _library().rdma_destroy_id(cm_id)


class _Endpoint:
    """An event channel with one id on it."""

    def __init__(self) -> None:
        self._channel = _library().rdma_create_event_channel()
        if not self._channel:
            raise _call_failed("open", "rdma_create_event_channel")
        self.id = c_void_p()
        _call("open", "rdma_create_id", self._channel, ctypes.byref(self.id), None, _PORT_SPACE_TCP)

    def close(self) -> None:
        _destroy(self.id.value or 0)
        _library().rdma_destroy_event_channel(self._channel)

    def next_event(self, step: ProbeStep, timeout_s: float | None) -> _Event:
        poller = select.poll()
        poller.register(self._channel[0], select.POLLIN)
        if not poller.poll(None if timeout_s is None else timeout_s * 1000):
            raise ProbeError(step, f"the {step} step timed out after {timeout_s:g} s")
        raw = POINTER(_RawEvent)()
        _call(step, "rdma_get_cm_event", self._channel, ctypes.byref(raw))
        name = _library().rdma_event_str(raw[0].event).decode().replace("RDMA_CM_EVENT_", "")
        data = ctypes.string_at(raw[0].private_data, raw[0].private_data_bytes) if raw[0].private_data else b""
        event = _Event(raw[0].id, name, raw[0].status, data.rstrip(b"\0"))
        _library().rdma_ack_cm_event(raw)
        return event

    def expect(self, step: ProbeStep, name: str, timeout_s: float) -> None:
        event = self.next_event(step, timeout_s)
        if event.name != name:
            description = os.strerror(-event.status).lower() if event.status < 0 else _REJECTIONS.get(event.status)
            detail = f"{event.status}, {description}" if description else event.status
            raise ProbeError(step, f"{event.name} ({detail})", event.status, event.name)


def check(address: str, port: int, source: str | None, timeout_s: float, token: str | None) -> None:
    """Resolve the address and the route, and connect. Raise ProbeError with the event and status of a failure.

    Without a `token`, this run has no listener at the address, so a rejection for that reason counts as success.
    """
    # The kernel's timeout is the shorter one, so that a failure arrives as an event with a status.
    kernel_timeout_ms = int(timeout_s * 500)
    with contextlib.closing(_Endpoint()) as client:
        local = _sockaddr(source, 0) if source else None
        _call("address", "rdma_resolve_addr", client.id, local, _sockaddr(address, port), kernel_timeout_ms)
        client.expect("address", "ADDR_RESOLVED", timeout_s + 2)
        _call("route", "rdma_resolve_route", client.id, kernel_timeout_ms)
        client.expect("route", "ROUTE_RESOLVED", timeout_s + 2)
        _create_queue_pair("connect", client.id)
        private_data = ctypes.create_string_buffer(token.encode()) if token else None
        _call("connect", "rdma_connect", client.id, _parameters(private_data))
        try:
            client.expect("connect", "ESTABLISHED", timeout_s)
        except ProbeError as error:
            # A "no listener" rejection from the peer's kernel also proves that the path works in both directions.
            if token or (error.failure.event, error.failure.status) != ("REJECTED", _NO_LISTENER):
                raise


def listen(address: str, token: str) -> int:
    """Listen on `address` until the process exits, and return the port.

    Only connections with the token are accepted.
    """
    server = _Endpoint()
    _call("listen", "rdma_bind_addr", server.id, _sockaddr(address, 0))
    _call("listen", "rdma_listen", server.id, 1024)
    threading.Thread(target=_accept_forever, args=(server, token.encode()), daemon=True).start()
    return socket.ntohs(_library().rdma_get_src_port(server.id))


def _accept_forever(server: _Endpoint, token: bytes) -> None:
    while True:
        event = server.next_event("listen", None)
        if event.name == "CONNECT_REQUEST" and hmac.compare_digest(event.private_data, token):
            with contextlib.suppress(ProbeError):
                _create_queue_pair("listen", event.id)
                _call("listen", "rdma_accept", event.id, _parameters())
                continue
        # After any other event the connection is no longer needed. Destroying a request rejects it.
        if event.id != server.id.value:
            _destroy(event.id)
