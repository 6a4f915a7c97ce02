"""Run a tool's client and server on two nodes, with their TCP connection carried over a wire.

A perftest server takes the first connection that comes, from anyone. Here it has that from this process, at once.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import socket
import subprocess
import threading
import time
from typing import Callable, Iterator, List

from .._common.commands import Output
from .wire import Wire, hold_port

LOOPBACK = "127.0.0.1"

Command = Callable[[int], List[str]]
"""Gives the command line for a port on loopback."""

_PR_SET_PDEATHSIG = 1
_PIECE_BYTES = 512
_POLL_S = 0.01
_GRACE_S = 10


@contextlib.contextmanager
def _running(argv: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """The kernel ends the tool if this process is killed."""
    tie = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    pipe, environment = subprocess.PIPE, {**os.environ, "LC_ALL": "C"}
    tool = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment, preexec_fn=tie)
    try:
        yield tool
    finally:
        tool.kill()
        # One that is stuck in a driver does not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            tool.communicate(timeout=1)


def _meet(tool: subprocess.Popen[bytes], attempt: Callable[[], socket.socket], deadline: float) -> socket.socket:
    """The connection to the tool. If there is none, a socket that cannot be read."""
    while tool.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return attempt()
        time.sleep(_POLL_S)
    return socket.socket()


def _send_on(local: socket.socket, wire: Wire) -> None:
    with contextlib.suppress(OSError):
        while piece := local.recv(_PIECE_BYTES):
            wire.say(data=piece.hex())
    with contextlib.suppress(OSError):
        wire.say(data="")


def _carry(local: socket.socket, wire: Wire, deadline: float) -> None:
    """Until either tool hangs up or falls silent. Each side's last message is empty, and then the wire is free."""
    left_s, before_s = max(deadline - time.monotonic(), _POLL_S), wire.connection.gettimeout()
    local.settimeout(left_s)
    wire.connection.settimeout(left_s + _GRACE_S)
    sender = threading.Thread(target=_send_on, args=(local, wire), daemon=True)
    sender.start()
    try:
        while data := wire.hear().get("data"):
            with contextlib.suppress(OSError):
                local.sendall(bytes.fromhex(data))
    finally:
        with contextlib.suppress(OSError):
            local.shutdown(socket.SHUT_RDWR)
        sender.join()
        local.close()
    wire.connection.settimeout(before_s)


def run_server(wire: Wire, command: Command, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    with hold_port() as holder:
        port = holder.getsockname()[1]
        with _running(command(port)) as tool:
            _carry(_meet(tool, lambda: socket.create_connection((LOOPBACK, port), 1), deadline), wire, deadline)


def run_client(wire: Wire, command: Command, timeout_s: float) -> Output:
    deadline = time.monotonic() + timeout_s
    with socket.create_server((LOOPBACK, 0)) as entrance, _running(command(entrance.getsockname()[1])) as tool:
        entrance.settimeout(_POLL_S)
        _carry(_meet(tool, lambda: entrance.accept()[0], deadline), wire, deadline)
        # At the deadline it has only failed because its connection was cut.
        with contextlib.suppress(subprocess.TimeoutExpired):
            if (left_s := deadline - time.monotonic()) > 0:
                stdout, stderr = tool.communicate(timeout=left_s)
                text = (stderr or stdout) if tool.returncode else stdout
                return Output(tool.returncode == 0, text.decode(errors="replace").strip())
    return Output(False, f"no answer in {timeout_s:.0f} s", timed_out=True)
