"""Verbs traffic by ib_write_bw, for nodes without pyverbs. It proves delivery, but does not compare the content."""

from __future__ import annotations

import re
import socket
import subprocess
import time

from .._model.codec import decode, encode
from .._model.traffic import ProbeError, VerbsEnd
from .._observe.commands import find_tool, read, run
from .._observe.rdma import PERFTEST
from .queue_pair import ACK_TIMEOUT
from .verbs import SIZES, ask
from .wire import Wire

# It measures the processor's clock before it sends anything.
_START_S = 30
_LISTENING = "0A"


def _command(end: VerbsEnd, port: int, size: int, ipv6: bool) -> list[str]:
    options = {
        "ib-dev": end.device,
        "ib-port": end.port,
        "gid-index": end.gid_index,
        "pkey_index": end.pkey_index,
        "sl": end.service_level,
        "tclass": end.traffic_class,
        "qp-timeout": ACK_TIMEOUT,
        "port": port,
        "size": size,
        "iters": 5,
    }
    flags = ["--CPU-freq", "--ipv6-addr"] if ipv6 else ["--CPU-freq"]
    return [find_tool(PERFTEST) or PERFTEST, *flags, *(f"--{name}={value}" for name, value in options.items())]


def check(wire: Wire, local: VerbsEnd, remote: VerbsEnd, timeout_s: float) -> None:
    wire.connection.settimeout(timeout_s + _START_S)
    ipv6 = wire.connection.family == socket.AF_INET6
    for name, size in SIZES.items():
        port = ask(wire, end=encode(remote), size=size)["port"]
        done = run([*_command(local, port, size, ipv6), wire.connection.getpeername()[0]], timeout_s + _START_S)
        if status := re.search(r"Failed status (\d+)", done.text):
            raise ProbeError(name, f"completion status {status[1]} for {size} bytes, in {PERFTEST}", int(status[1]))
        if done.timed_out:
            raise ProbeError(name, f"no completion for {size} bytes, in {PERFTEST}")
        if not done.ok:
            raise ProbeError("perftest", f"{PERFTEST} failed: {' '.join(done.text.split())[-300:]}")


def _listens(port: int) -> bool:
    return bool(re.search(rf":{port:04X} \S+ {_LISTENING} ", read("/proc/net/tcp") + read("/proc/net/tcp6")))


def serve(wire: Wire) -> None:
    request = wire.hear()
    while True:
        with socket.socket() as finder:
            finder.bind(("", 0))
            port = finder.getsockname()[1]
        size = min(int(request["size"]), max(SIZES.values()))
        argv = _command(decode(VerbsEnd, request["end"]), port, size, wire.connection.family == socket.AF_INET6)
        nothing = subprocess.DEVNULL
        server = subprocess.Popen(argv, stdin=nothing, stdout=nothing, stderr=nothing)
        try:
            deadline = time.monotonic() + _START_S
            while server.poll() is None and not _listens(port) and time.monotonic() < deadline:
                time.sleep(0.1)
            wire.say(port=port)
            request = wire.hear()
        finally:
            server.kill()
            server.wait()
