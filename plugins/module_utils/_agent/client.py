"""The node side of one Ansible task: pass the request to the supervisor, and print the response.

A response that takes longer than `POLL_S` is left to a detached relay, which the controller polls. That way the
controller can tell a node that is working from one that has gone, over any connection.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from typing import Any

from .._common import control

POLL_S = 10
START_TIMEOUT_S = 60

_PENDING = {"pending": True}
_RELAY_LEASE_S = 120


def _start_supervisor(request: dict[str, Any], sources: dict[str, str]) -> None:
    # Imported here because only the first request ships this module, which saves the others its import time.
    from .._common.channel import STUB, ChannelError, Child

    child = Child([sys.executable, "-I", "-B", "-c", STUB], cwd="/")
    try:
        child.load(sources, "_agent.daemon", {key: request[key] for key in ("name", "lease_s")}, START_TIMEOUT_S)
        child.receive(START_TIMEOUT_S)
    except ChannelError as error:
        child.process.kill()
        raise OSError(error) from None
    child.process.stdin.close()
    child.process.wait()


def _response(connection: socket.socket) -> Any:
    return control.receive(connection) if select.select([connection], [], [], POLL_S)[0] else _PENDING


def _relay(server: socket.socket, supervisor: socket.socket) -> None:
    """Answer the controller's polls until the supervisor has responded, or the polls have stopped."""
    response = _PENDING
    while response is _PENDING and select.select([server], [], [], _RELAY_LEASE_S)[0]:
        with server.accept()[0] as connection:
            if control.peer_pid(connection) is not None:
                response = _response(supervisor)
                if response is not _PENDING:
                    # The next request's relay needs the name.
                    server.close()
                control.send(connection, response)


def _start_relay(name: str, supervisor: socket.socket) -> None:
    with control.listen(name) as server:
        if os.fork():
            return
        try:
            control.detach()
            _relay(server, supervisor)
        finally:
            os._exit(0)


def _call(request: dict[str, Any]) -> Any:
    relay, polls = f"relay-{request['name']}", "poll" in request
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(START_TIMEOUT_S)
        try:
            connection.connect(control.address(relay if polls else request["name"]))
            if control.peer_pid(connection) is not None:
                if polls:
                    return control.receive(connection)
                control.send(connection, request)
                if (response := _response(connection)) is _PENDING:
                    _start_relay(relay, connection)
                return response
        except OSError as error:
            raise OSError(f"it expired, was killed or its node restarted ({error})") from None
    raise OSError("its socket belongs to another user")


def _stop_supervisor(name: str) -> None:
    """Stop a supervisor and wait for it to exit. A signal is used, since it may be in the middle of a request."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(control.address(name))
        if pid := control.peer_pid(connection):
            os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + START_TIMEOUT_S
            while control.listening(name) and time.monotonic() < deadline:
                time.sleep(0.1)


def _start_and_call(request: dict[str, Any], sources: dict[str, str]) -> Any:
    """Start the supervisor and send it the first request.

    If other runs from the same controller have supervisors here, return their names instead, so that the controller can
    say which are abandoned.
    """
    machine, pid, _rest = request["name"].split("-")
    others = control.listening(f"{machine}-") - control.listening(f"{machine}-{pid}-")
    if others and "abandoned" not in request:
        return {"others": sorted(others)}
    for name in request.get("abandoned", ()):
        _stop_supervisor(name)
    _start_supervisor(request, sources)
    return _call(request)


def respond(request: dict[str, Any], sources: dict[str, str]) -> Any:
    try:
        return _start_and_call(request, sources) if "context" in request else _call(request)
    except OSError as error:
        return {"problem": {"kind": "agent", "message": f"the probe's supervisor does not respond: {error}"}}


def main(request: dict[str, Any], sources: dict[str, str]) -> None:
    # A login script may not have ended its last line.
    print("\n" + json.dumps({"changed": False, "response": json.dumps(respond(request, sources))}))
