"""The node side of one Ansible task: pass the request to the supervisor, and print the response."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
import time
from typing import Any

from .._common import control

_START_TIMEOUT_S = 60


def _start_supervisor(request: dict[str, Any], sources: dict[str, str]) -> None:
    # Imported here because only the first request ships this module, which saves the others its import time.
    from .._common.channel import STUB, ChannelError, Child

    child = Child([sys.executable, "-I", "-B", "-c", STUB], cwd="/")
    try:
        child.load(sources, "_agent.supervisor", {key: request[key] for key in ("name", "lease_s")}, _START_TIMEOUT_S)
        child.receive(_START_TIMEOUT_S)
    except ChannelError as error:
        child.process.kill()
        raise OSError(error) from None
    child.process.stdin.close()
    child.process.wait()


def _call(request: dict[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        # The supervisor enforces the request's own timeout, and needs extra time to report that.
        connection.settimeout(3 * request["timeout_s"] + 30)
        try:
            connection.connect(control.address(request["name"]))
            if control.peer_pid(connection) is not None:
                control.send(connection, request)
                return control.receive(connection)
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
            deadline = time.monotonic() + _START_TIMEOUT_S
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


def main(request: dict[str, Any], sources: dict[str, str]) -> None:
    try:
        response = _start_and_call(request, sources) if "context" in request else _call(request)
    except OSError as error:
        response = {"problem": {"kind": "agent", "message": f"the probe's supervisor does not respond: {error}"}}
    # A login script may not have ended its last line.
    print("\n" + json.dumps({"changed": False, "response": json.dumps(response)}))
