"""A detached process on the host that keeps the agent alive between tasks, and never beyond its lease."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import time
from typing import Any

from .._common import control
from .._common.channel import ChannelError, send_to_parent
from .._common.children import children_of
from .._common.codec import encode
from .._common.commands import restrict_path_to_root_owned
from .._observe.host import observe_firewall, observe_host
from .._observe.sysfs import read_counters
from .contexts.container import Container
from .contexts.login import ContextError, Login
from .contexts.srun import Srun
from .guard import LOAD_OPERATIONS, LoadGuard

_PR_SET_CHILD_SUBREAPER = 36


class _Supervisor:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self._job: Login | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            self._extras: dict[str, Any] = {}
            return {"reply": self._guarded(request), **self._extras}
        except ContextError as error:
            return {"problem": error.problem, "message": str(error)}
        except ChannelError as error:
            return {"problem": "agent", "message": f"the probe stopped during {request['operation']}: {error}"}

    def _guarded(self, request: dict[str, Any]) -> Any:
        """The guard looks before load starts, and after whatever is collected."""
        operation, guard = request["operation"], request["guard"]
        if operation in LOAD_OPERATIONS and self._guard.busy:
            return []
        if not guard:
            return self._carry_out(request)
        starts = operation.startswith("start_")
        reply = None if starts else self._carry_out(request)
        self._guard.look(guard)
        if not self._guard.busy:
            return self._carry_out(request) if starts else reply
        if operation in LOAD_OPERATIONS:
            # That closes the listeners too, and so stops what partners send.
            self.end_everything()
        return {"busy": self._guard.busy, "reply": reply}

    def _carry_out(self, request: dict[str, Any]) -> Any:
        operation, arguments, timeout_s = request["operation"], request["arguments"], request["timeout_s"]
        if operation == "observe":
            context = request["context"]
            in_container = context["container"] is not None
            # A runtime's helpers, such as rootless Podman's pause process, serve other containers too.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(not in_container), 0, 0, 0)
            self._job = (Container if in_container else Srun if context["srun"] else Login)(context)
            self._job.start(self._sources, timeout_s)
            self._guard = LoadGuard()
            views = self._job.observe(arguments, timeout_s)
            return {"host": observe_host(views["job"]["slurm_job"] or context["slurm_job"]), **views}
        if self._job is None:
            raise ChannelError("it was never started")
        if operation == "read_firewall":
            return observe_firewall()
        reply: Any = read_counters() if operation == "stop" else self._job.ask(operation, arguments, timeout_s)
        if operation == "collect_paths" and any(item["neighbour_resolved"] is not None for item in reply["troubles"]):
            # The controller would ask for it next, at the price of a round.
            self._extras["firewall"] = observe_firewall()
        return reply

    def end_everything(self) -> None:
        if self._job:
            self._job.end()
        # Orphans come to this process, so each pass reaches one more generation.
        deadline = time.monotonic() + 10
        while (children := children_of(os.getpid())) and time.monotonic() < deadline:
            for pid in children:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, os.WNOHANG)
            time.sleep(0.02)


def _serve(server: socket.socket, supervisor: _Supervisor, lease_s: float) -> None:
    expiry = time.monotonic() + lease_s
    while (left := expiry - time.monotonic()) > 0 and select.select([server], [], [], left)[0]:
        with server.accept()[0] as connection:
            if control.peer_pid(connection) is None:
                continue
            connection.settimeout(60)
            request = control.receive(connection)
            answer = supervisor.answer(request)
            last = request["last"] or "problem" in answer
            if last:
                supervisor.end_everything()
                server.close()
            control.send(connection, answer, default=encode)
        if last:
            return
        expiry = time.monotonic() + request["lease_s"]


def _detach() -> None:
    if os.fork():
        os._exit(0)
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)


def main(arguments: dict[str, Any], sources: dict[str, str]) -> None:
    server = control.listen(arguments["name"])
    send_to_parent("listening")
    _detach()
    restrict_path_to_root_owned()
    # Callers are told the id of the process that listened last.
    server.listen()
    supervisor = _Supervisor(sources)

    def leave(*_signal: object) -> None:
        try:
            supervisor.end_everything()
        finally:
            os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    try:
        _serve(server, supervisor, arguments["lease_s"])
    finally:
        leave()
