"""Count the packets that a TCP connection loses in each direction, with one packet in flight at a time.

The sender's kernel counts the data segments that it sent, and the receiver's those that arrived, whether or not the
receiving process was ready for them. The difference is what the network lost.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import time
from typing import Iterator, NamedTuple

from .._model.traffic import PacketCount, ProbeError
from .wire import Wire

_SMALL_BYTES = 64
# Of struct tcp_info: total_retrans, and since Linux 4.6 data_segs_in and data_segs_out.
_TCP_INFO = struct.Struct("100xI48xII")
_TIMEVAL = struct.Struct("ll")
# Each lost packet stalls the connection for 200 ms or more.
_STALL_S, _MAX_STALLS = 0.15, 10


class _Segments(NamedTuple):
    retransmitted: int
    received: int
    sent: int


def _segments(wire: Wire) -> _Segments:
    info = wire.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    if len(info) < _TCP_INFO.size:
        raise ProbeError("stream", "this kernel does not count TCP segments")
    return _Segments(*_TCP_INFO.unpack(info))


def _count(sender: _Segments, received: int) -> PacketCount:
    """Return one direction's count. `received` includes one message that the sender had not yet counted."""
    return PacketCount(sender.sent, max(min(sender.sent + 1 - received, sender.retransmitted), 0))


@contextlib.contextmanager
def _kernel_timeouts(connection: socket.socket) -> Iterator[None]:
    """Leave the connection's timeout to the kernel. Python's own costs a call of poll() for each send and receive."""
    timeout_s = connection.gettimeout()
    seconds, microseconds = divmod(round((timeout_s or 0) * 1e6), 10**6)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, _TIMEVAL.pack(seconds, microseconds))
    connection.settimeout(None)
    try:
        yield
    except BlockingIOError:
        raise socket.timeout from None
    finally:
        connection.settimeout(timeout_s)


def _receive_packet(connection: socket.socket, size: int) -> bytes:
    """Return the next packet, or whatever arrives in its place.

    The ends take turns, so the wire's reader holds nothing, and this can bypass it.
    """
    packet = connection.recv(size)
    while len(packet) < size and packet.startswith(b"e") and (rest := connection.recv(size - len(packet))):
        packet += rest
    return packet


def exchange(wire: Wire, full_size: bool, packets: int, trips_s: list[float]) -> tuple[PacketCount, PacketCount]:
    """Have packets echoed, and return the counts to the peer and back. The round trips are added to `trips_s`."""
    connection, stalls = wire.connection, 0
    size = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) if full_size else _SMALL_BYTES
    wire.send(size=size)
    wire.receive()
    packet = b"e" * size
    with _kernel_timeouts(connection):
        for _number in range(packets):
            started = time.monotonic()
            connection.sendall(packet)
            if _receive_packet(connection, size) != packet:
                raise ConnectionError("the peer closed the connection")
            trips_s.append(time.monotonic() - started)
            stalls += trips_s[-1] > _STALL_S
            if stalls == _MAX_STALLS:
                break
    # Each end counts what it sent before, and what it received after, the message that follows the last packet.
    own = _segments(wire)
    connection.sendall(b"\n")
    peer = _Segments(*wire.receive()["segments"])
    return _count(own, peer.received), _count(peer, _segments(wire).received)


def serve(wire: Wire) -> None:
    size = min(int(wire.receive()["size"]), 1 << 16)
    wire.send()
    with _kernel_timeouts(wire.connection):
        while (packet := _receive_packet(wire.connection, size)).startswith(b"e"):
            wire.connection.sendall(packet)
    wire.send(segments=list(_segments(wire)))
