"""RDMA writes by perftest: for bandwidth and latency, and as the verbs check where there is no pyverbs."""

from __future__ import annotations

import functools
import math
import re
import time
from typing import Sequence

from .._common.codec import decode, encode
from .._common.commands import Output, find_tool, run
from .._model.traffic import ProbeError, VerbsEndpoint
from .._observe.rdma import PERFTEST
from .queue_pair import ACK_TIMEOUT
from .tunnel import LOOPBACK, run_client, run_server
from .verbs import SIZES
from .wire import Wire, step

# It measures the processor's clock before it sends anything.
START_S = 30

_BIND = "--bind_source_ip"
_PING_PONG = ["ib_write_lat", "--size=8", "--iters=100"]
_FAILED_COMPLETION = re.compile(r"Failed status (\d+)")
# Before 2024 the label was MB/sec, for the same unit.
_GBPS_PER_UNIT = {"Gb": 1.0, "MiB": 8e-9 * (1 << 20), "MB": 8e-9 * (1 << 20)}


def _command(end: VerbsEndpoint, port: int, work: list[str]) -> list[str]:
    """`work` is the tool and its own options."""
    options = {
        "ib-dev": end.device,
        "ib-port": end.port,
        "gid-index": end.gid_index,
        "pkey_index": end.pkey_index,
        "sl": end.service_level,
        "tclass": end.traffic_class,
        "qp-timeout": ACK_TIMEOUT,
        "port": port,
    }
    tool = find_tool(work[0]) or work[0]
    return [tool, "--CPU-freq", *work[1:], *(f"--{name}={value}" for name, value in options.items())]


def _a_few(size: int) -> list[str]:
    return [PERFTEST, f"--size={size}", "--iters=5"]


def _a_stream(seconds: float, memory: Sequence[str]) -> list[str]:
    duration = f"--duration={math.ceil(seconds)}"
    return [PERFTEST, "--size=65536", "--qp=2", "--tx-depth=32", duration, "--report_gbits", *memory]


def _client(wire: Wire, end: VerbsEndpoint, work: list[str], timeout_s: float) -> Output:
    return run_client(wire, lambda port: [*_command(end, port, work), LOOPBACK], timeout_s + START_S)


@functools.lru_cache(maxsize=None)
def _can_bind() -> bool:
    """Releases before 23.07 listen on all addresses."""
    return _BIND in run([PERFTEST, "--help"]).text


def _server(wire: Wire, end: VerbsEndpoint, work: list[str], timeout_s: float) -> None:
    """It outlasts its client, which decides when the time is up."""
    binding = [f"{_BIND}={LOOPBACK}"] if _can_bind() else []
    run_server(wire, lambda port: [*_command(end, port, work), *binding], timeout_s + START_S + 5)


def _failed(done: Output) -> ProbeError:
    return ProbeError("perftest", f"{PERFTEST} failed: {' '.join(done.text.split())[-300:]}")


def check(wire: Wire, local: VerbsEndpoint, remote: VerbsEndpoint, timeout_s: float) -> None:
    """It proves delivery, but does not compare the content."""
    for name, size in SIZES.items():
        for _attempt in range(2):
            offset_s = time.time() - time.monotonic()
            with step("out-of-band"):
                wire.say(end=encode(remote), size=size, timeout_s=timeout_s)
                done = _client(wire, local, _a_few(size), timeout_s)
            # perftest calibrates its clock by waiting for the time of day, so it hangs if that is set back.
            if not done.timed_out or time.time() - time.monotonic() > offset_s - 1:
                break
        if status := _FAILED_COMPLETION.search(done.text):
            raise ProbeError(name, f"completion status {status[1]} for {size} bytes, in {PERFTEST}", int(status[1]))
        if done.timed_out:
            raise ProbeError(name, f"no completion for {size} bytes, in {PERFTEST}")
        if not done.ok:
            raise _failed(done)


def serve(wire: Wire) -> None:
    while True:
        request = wire.hear()
        work = _a_few(min(int(request["size"]), max(SIZES.values())))
        _server(wire, decode(VerbsEndpoint, request["end"]), work, float(request["timeout_s"]))


def parse_bandwidth(output: str, duration_s: int = 1) -> float | None:
    """The average of the last row, in Gb/s.

    On a busy processor perftest fails to calibrate its clock, and prints 0. It has still counted the messages that
    completed between its margins, each a quarter of the duration in whole seconds.
    """
    unit = re.search(r"BW average\[(\w+)/sec\]", output)
    rows = re.findall(r"(?m)^\s*(\d{1,12})\s+(\d{1,12})\s+[\d.]+\s+(\d{1,9}(?:\.\d+)?)\s+[\d.]+\s*$", output)
    if not rows or not unit or unit[1] not in _GBPS_PER_UNIT:
        return None
    size, messages, average = map(float, rows[-1])
    return average * _GBPS_PER_UNIT[unit[1]] or 8e-9 * size * messages / (duration_s - 2 * (duration_s // 4))


def serve_stream(wire: Wire, end: VerbsEndpoint, seconds: float, memory: Sequence[str]) -> None:
    _server(wire, end, _a_stream(seconds, memory), seconds)


def measure(wire: Wire, end: VerbsEndpoint, seconds: float, memory: Sequence[str]) -> float:
    """Gb/s. Traffic that stalls under load has a rate of 0, while a tool that cannot run has none."""
    done = _client(wire, end, _a_stream(seconds, memory), seconds)
    if done.timed_out or _FAILED_COMPLETION.search(done.text):
        return 0
    if not done.ok or (gbps := parse_bandwidth(done.text, math.ceil(seconds))) is None:
        raise _failed(done)
    return gbps


def parse_latency(output: str) -> float | None:
    """The least of the last row, in microseconds. perftest has halved the round trip."""
    rows = re.findall(
        r"^ *\d+\s+\d+\s+(\d{1,9}(?:\.\d+)?)(?:[ \t]+[\d.]+){2,}\s*$", output.partition("t_min[usec]")[2], re.MULTILINE
    )
    return float(rows[-1]) if rows else None


def _both_can_ping(wire: Wire) -> bool:
    own = bool(find_tool(_PING_PONG[0]))
    wire.say(can_ping=own)
    return bool(wire.hear().get("can_ping")) and own


def measure_latency(wire: Wire, end: VerbsEndpoint) -> float | None:
    """Always from the host's memory, since ib_write_lat polls the buffer. None if it cannot be had."""
    done = _client(wire, end, _PING_PONG, 0) if _both_can_ping(wire) else None
    return parse_latency(done.text) if done and done.ok else None


def serve_latency(wire: Wire, end: VerbsEndpoint) -> None:
    if _both_can_ping(wire):
        _server(wire, end, _PING_PONG, 0)
