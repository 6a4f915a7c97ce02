"""TCP to an ephemeral port, as Gloo and NCCL use it, with full-size packets in both directions."""

from __future__ import annotations

import errno
import functools
import os
import socket
import struct
import time

from .._model.traffic import ProbeError
from .wire import Wire, step

# More than one packet at any MTU, IPoIB's connected mode included.
_ECHO_BYTES = 96 << 10
# Of struct tcp_info: snd_mss, bytes_acked and bytes_received.
_TCP_INFO = struct.Struct("16xI100xQQ")
_PINGS, _PINGING_S = 100, 0.1
_PING, _LAST = b"p", b"."


def _carries_full_packets(wire: Wire) -> bool:
    """Return whether full-size packets have arrived, in each direction that the echo has got to."""
    info = wire.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    segment, acknowledged, received = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return bool(acknowledged > segment > 0 and (acknowledged < _ECHO_BYTES or received > segment))


@functools.lru_cache(maxsize=None)
def _random_bytes() -> bytes:
    """Return the bytes for every path's echo. Drawing them takes about as long as sending them."""
    return os.urandom(_ECHO_BYTES)


def check(wire: Wire) -> None:
    """Send random bytes to the peer, and verify the echo. A path that is only congested is left to the other checks."""
    sent = _random_bytes()
    try:
        with step("large"):
            wire.connection.sendall(sent)
            received = wire.reader.read(_ECHO_BYTES)
    except ProbeError as error:
        if error.failure.status == errno.ETIMEDOUT and _carries_full_packets(wire):
            return
        raise
    if received != sent:
        raise ProbeError(
            "content", f"the echo differs from the data sent ({len(received)} of {len(sent)} bytes came back)"
        )


def serve(wire: Wire) -> None:
    wire.connection.sendall(wire.reader.read(_ECHO_BYTES))


def measure_latency(wire: Wire) -> float:
    """Return half of the fastest round trip in microseconds, as perftest reports it."""
    trips: list[float] = []
    while len(trips) < _PINGS and (len(trips) < 5 or sum(trips) < _PINGING_S):
        started = time.perf_counter()
        wire.connection.sendall(_PING)
        if wire.reader.read(1) != _PING:
            raise ConnectionError("the peer closed the connection")
        trips.append(time.perf_counter() - started)
    wire.connection.sendall(_LAST)
    return round(min(trips) * 1e6 / 2, 2)


def serve_latency(wire: Wire) -> None:
    while wire.reader.read(1) == _PING:
        wire.connection.sendall(_PING)
