"""Run a tool's client and server on two nodes, tunnelling their TCP connection through a `Wire`.

A perftest server accepts the first connection from anyone. Here this process makes that connection immediately.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import signal
import socket
import subprocess
import threading
import time
from typing import Callable, Iterator, List

from .._common.commands import Output, start
from .wire import Wire, hold_port

LOOPBACK = "127.0.0.1"

Command = Callable[[int], List[str]]
"""Returns the command line for a given loopback port."""

_PR_SET_PDEATHSIG = 1
_CHUNK_BYTES = 512
_POLL_S = 0.01
_GRACE_S = 10


@contextlib.contextmanager
def _running(argv: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run a tool for the duration of the block. The kernel kills it if this process is killed."""
    die_with_parent = functools.partial(
        ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0
    )
    tool = start(argv, {"LC_ALL": "C"}, preexec_fn=die_with_parent)
    try:
        yield tool
    finally:
        tool.kill()
        # A tool that is stuck in a driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            tool.communicate(timeout=1)


def _connect_tool(
    tool: subprocess.Popen[bytes], attempt: Callable[[], socket.socket], deadline: float
) -> socket.socket:
    """Return a connection to the tool, or an unconnected socket if the tool exits or the deadline passes."""
    while tool.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return attempt()
        time.sleep(_POLL_S)
    return socket.socket()


def _forward(local: socket.socket, wire: Wire) -> None:
    with contextlib.suppress(OSError):
        while chunk := local.recv(_CHUNK_BYTES):
            wire.send(data=chunk.hex())
    with contextlib.suppress(OSError):
        wire.send(data="")


def _relay(local: socket.socket, wire: Wire, deadline: float) -> None:
    """Relay data until either tool disconnects or times out.

    Each side ends with an empty message, after which the wire can be used again.
    """
    left_s, previous_timeout_s = max(deadline - time.monotonic(), _POLL_S), wire.connection.gettimeout()
    local.settimeout(left_s)
    wire.connection.settimeout(left_s + _GRACE_S)
    sender = threading.Thread(target=_forward, args=(local, wire), daemon=True)
    sender.start()
    try:
        while data := wire.receive().get("data"):
            with contextlib.suppress(OSError):
                local.sendall(bytes.fromhex(data))
    finally:
        with contextlib.suppress(OSError):
            local.shutdown(socket.SHUT_RDWR)
        sender.join()
        local.close()
    wire.connection.settimeout(previous_timeout_s)


def run_server(wire: Wire, command: Command, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    with hold_port() as holder:
        port = holder.getsockname()[1]
        with _running(command(port)) as tool:
            _relay(_connect_tool(tool, lambda: socket.create_connection((LOOPBACK, port), 1), deadline), wire, deadline)


def run_client(wire: Wire, command: Command, timeout_s: float) -> Output:
    deadline = time.monotonic() + timeout_s
    with socket.create_server((LOOPBACK, 0)) as server, _running(command(server.getsockname()[1])) as tool:
        server.settimeout(_POLL_S)
        _relay(_connect_tool(tool, lambda: server.accept()[0], deadline), wire, deadline)
        # Past the deadline, report a timeout: the tool failed only because its connection was closed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            if (left_s := deadline - time.monotonic()) > 0:
                stdout, stderr = tool.communicate(timeout=left_s)
                text = (stderr or stdout) if tool.returncode else stdout
                return Output(tool.returncode == 0, text.decode(errors="replace").strip())
    return Output(False, f"timed out after {timeout_s:.0f} s", timed_out=True)
