"""Latency between two nodes, then bandwidth in one direction after the other: by perftest on RDMA, or else by TCP."""

from __future__ import annotations

import contextlib
import struct
import threading
import time
from dataclasses import replace
from typing import Any, Iterator, Sequence

from .._common.batch import Batch
from .._common.codec import decode, encode
from .._model.traffic import FlowRequest, FlowResult, ProbeError, VerbsEndpoint
from . import perftest, tcp
from .gpu_memory import Memory, memory_for
from .probe import Probe
from .wire import Wire, connect, step

# A node is in one test at a time. It is always the earlier node of a pair that dials, so waits cannot form a circle.
_TURN = threading.Lock()

_BLOCK_BYTES = 1 << 20
_LENGTH = struct.Struct("!I")
_WINDOWS = 4
_MAX_SECONDS = 600


@contextlib.contextmanager
def _turn(wait_s: float) -> Iterator[None]:
    if not _TURN.acquire(timeout=wait_s):
        raise ProbeError("turn", "an earlier bandwidth test has not ended")
    try:
        yield
    finally:
        _TURN.release()


def _send_stream(wire: Wire, seconds: float) -> None:
    block, size, end = memoryview(bytes(_BLOCK_BYTES)), 16 << 10, time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        wire.connection.sendall(_LENGTH.pack(size))
        wire.connection.sendall(block[:size])
        # Blocks grow only while they go quickly, so that a slow link is not left with much to drain.
        size = min(2 * size, _BLOCK_BYTES) if time.monotonic() - started < 0.001 else max(size // 2, 16 << 10)
    wire.connection.sendall(_LENGTH.pack(0))


def _receive_stream(wire: Wire, seconds: float) -> float:
    """The rate of the best part of the stream, which a busy processor disturbs least."""
    buffer, best, received, since = memoryview(bytearray(_BLOCK_BYTES)), 0.0, 0, time.monotonic()
    while len(header := wire.read(_LENGTH.size)) == _LENGTH.size:
        size = _LENGTH.unpack(header)[0]
        received += wire.read_into(buffer[:size])
        elapsed = time.monotonic() - since
        if elapsed >= seconds / _WINDOWS or not (size or best):
            best, received, since = max(best, 8e-9 * received / elapsed), 0, time.monotonic()
        if not size:
            return best
    raise ConnectionError("the peer closed the connection")


def _rate(message: dict[str, object]) -> float:
    if not isinstance(gbps := message.get("gbps"), (int, float)):
        raise ProbeError("peer", f"on the peer: {message.get('error')}")
    return float(gbps)


def _send(wire: Wire, end: VerbsEndpoint | None, seconds: float, memory: Sequence[str]) -> float:
    wire.hear()
    if not end:
        _send_stream(wire, seconds)
        return _rate(wire.hear())
    gbps = perftest.measure(wire, end, seconds, memory)
    wire.say(gbps=gbps)
    wire.hear()
    return gbps


def _receive(wire: Wire, end: VerbsEndpoint | None, seconds: float, memory: Sequence[str]) -> float:
    wire.say()
    if not end:
        gbps = _receive_stream(wire, seconds)
    else:
        perftest.serve_stream(wire, end, seconds, memory)
        gbps = _rate(wire.hear())
    wire.say(gbps=gbps)
    return gbps


def _dial(order: FlowRequest, token: str, timeout_s: float) -> Wire:
    failure = ProbeError("connect", "the peer has no listener")
    for address, port in order.ways:
        try:
            return connect(
                address,
                port,
                source=order.source,
                peer=order.peer,
                token=token,
                service="bandwidth",
                timeout_s=timeout_s,
            )
        except ProbeError as error:
            failure = error
    raise failure


def _measure(order: FlowRequest, token: str, timeout_s: float, wait_s: float) -> FlowResult:
    local, remote = order.verbs or (None, None)
    memory = memory_for(local.device, order.gpudirect[0]) if local else Memory()
    with _turn(wait_s), contextlib.closing(_dial(order, token, timeout_s)) as wire, step("stream"):
        wire.connection.settimeout(wait_s)
        ways = order.gpudirect[1] if memory.options else ()
        wire.say(end=remote and encode(remote), seconds=order.seconds, wait_s=wait_s, gpudirect=ways)
        if why_host := wire.hear().get("why_host"):
            memory = Memory(why_host=f"on {order.peer}, {why_host}")
        wire.connection.settimeout(order.deadline_s)
        latency_us = perftest.measure_latency(wire, local) if local else tcp.measure_latency(wire)
        try:
            sent = _send(wire, local, order.seconds, memory.options)
            received = _receive(wire, local, order.seconds, memory.options)
        except ProbeError as error:
            raise ProbeError("gpu", str(error)) if memory.options else error from None
    kind = "gpu" if memory.options else "host"
    return FlowResult(order.peer, order.rail, sent, received, None, latency_us, kind, memory.why_host, order.retest)


def measure(order: FlowRequest, token: str, timeout_s: float, wait_s: float) -> FlowResult:
    """`wait_s` is how long either node may be busy with other pairs."""
    try:
        return _measure(order, token, timeout_s, wait_s)
    except ProbeError as error:
        if error.failure.step != "gpu":
            return FlowResult(order.peer, order.rail, 0, 0, str(error))
        from_host = measure(replace(order, gpudirect=((), ())), token, timeout_s, wait_s)
        return replace(from_host, why_host=f"from the GPU's, {error}")


def serve(wire: Wire) -> None:
    request = wire.hear()
    end, seconds = (
        request["end"] and decode(VerbsEndpoint, request["end"]),
        min(float(request["seconds"]), _MAX_SECONDS),
    )
    memory = memory_for(end.device, request["gpudirect"]) if end else Memory()
    try:
        with _turn(float(request["wait_s"])):
            wire.connection.settimeout(seconds + 2 * perftest.START_S)
            wire.say(why_host=memory.why_host)
            if end:
                perftest.serve_latency(wire, end)
            else:
                tcp.serve_latency(wire)
            _receive(wire, end, seconds, memory.options)
            _send(wire, end, seconds, memory.options)
    except ProbeError as error:
        wire.say(error=str(error))


class BandwidthProbe(Probe):
    def start_flows(self, token: str, flows: list[Any], timeout_s: float, wait_s: float) -> None:
        self._flows = [decode(FlowRequest, flow) for flow in flows]
        self._measuring = Batch(lambda flow: measure(flow, token, timeout_s, wait_s), self._flows, threads=1)

    def collect_flows(self, wait_s: float) -> list[FlowResult]:
        results = self._measuring.results(wait_s)
        return [results.get(flow, FlowResult(flow.peer, flow.rail, 0, 0, "it did not end")) for flow in self._flows]
