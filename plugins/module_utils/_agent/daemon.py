"""The supervisor as a detached process, which lives between Ansible's tasks and never beyond its lease."""

from __future__ import annotations

import select
import signal
import socket
import time
from typing import Any

from .._common import control
from .._common.channel import send_to_parent
from .._common.codec import encode
from .._common.commands import restrict_path_to_root_owned
from .._observe.connection import ssh_addresses
from .supervisor import WATCH_INTERVAL_S, Supervisor


def _serve(server: socket.socket, supervisor: Supervisor, lease_s: float) -> None:
    expiry = time.monotonic() + lease_s
    while (left_s := expiry - time.monotonic()) > 0:
        if not select.select([server], [], [], min(left_s, WATCH_INTERVAL_S))[0]:
            supervisor.watch()
            continue
        with server.accept()[0] as connection:
            if control.peer_pid(connection) is None:
                continue
            connection.settimeout(60)
            request = control.receive(connection)
            response = supervisor.respond(request)
            last = request["last"] or "problem" in response
            if last:
                supervisor.stop_all()
                server.close()
            control.send(connection, response, default=encode)
        if last:
            return
        expiry = time.monotonic() + request["lease_s"]


def main(arguments: dict[str, Any], sources: dict[str, str]) -> None:
    server = control.listen(arguments["name"])
    # Under sudo only this process's ancestors know the addresses, and it is about to leave them.
    ssh = ssh_addresses()
    send_to_parent("listening")
    control.detach()
    restrict_path_to_root_owned()
    # SO_PEERCRED gives clients the pid of the last process that called listen().
    server.listen()
    supervisor = Supervisor(sources, ssh)
    signal.signal(signal.SIGTERM, supervisor.exit)
    try:
        _serve(server, supervisor, arguments["lease_s"])
    finally:
        supervisor.exit()
