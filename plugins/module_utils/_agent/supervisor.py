"""The process on the host that starts the agent in the job's context, guards the load, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Any, NoReturn

from .._common.channel import ChannelError
from .._common.children import adopt_orphans, children_of
from .._common.codec import decode
from .._model.hardware import READ_HARDWARE
from .._model.job_start import ContainerStart
from .._model.operation import OBSERVE, READ_FIREWALL, STOP, Operation
from .._model.site_checks import COLLECT_SITE_CHECKS, START_SITE_CHECKS
from .._model.switches import SWEEP
from .._model.traffic import COLLECT_PATHS
from .._observe.counters import read_final_counters
from .._observe.gpu_health import observe_gpu_health
from .._observe.hardware import observe_hardware
from .._observe.host import observe_firewall, observe_host
from .._observe.tcp_traffic import read_connections
from .._observe.work import command_lines
from .contexts.container import Container
from .contexts.login import ContextError, Login
from .contexts.pod import Pod
from .contexts.srun import Srun
from .guard import LoadGuard
from .site_checks import SiteRunner
from .sweeper import Sweeper

WATCH_INTERVAL_S = 10


class Supervisor:
    def __init__(self, sources: dict[str, str], ssh: tuple[str, str] | None, step: type[Login] = Srun) -> None:
        """`step` is the context that gives the agent a Slurm step."""
        self._step = step
        self._sources = sources
        self._ssh = ssh
        self._context: Login | Container | None = None
        self._sweeper: Sweeper | None = None
        self._site: SiteRunner | None = None
        self._last_guard: dict[str, Any] | None = None
        self._has_had_load = False

    def watch(self) -> None:
        """Stop the load that runs between requests, if other work has started."""
        if self._last_guard and self._last_guard["watch"] and not self._guard.busy:
            self._guard.check_for_work(self._last_guard)
            if self._guard.busy:
                self.stop_all()

    def respond(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the operation's `reply` with any extra data for the controller, or else a `problem`."""
        operation = decode(Operation, request["operation"])
        try:
            return self._execute_guarded(operation, request)
        except ContextError as error:
            return {"problem": {"kind": error.kind, "message": str(error), "cause": error.cause}}
        except ChannelError as error:
            return {"problem": {"kind": "agent", "message": f"the probe stopped during {operation.name}: {error}"}}

    def _execute_guarded(self, operation: Operation, request: dict[str, Any]) -> dict[str, Any]:
        """Check for other work before load starts, and after results are collected."""
        self._last_guard = request["guard"]
        if operation.is_load and self._guard.busy:
            news = {"busy": self._guard.busy, "gpus_hang": self._guard.gpus_hang} if request["guard"] else {}
            return {"reply": [], **news}
        if not request["guard"]:
            return self._execute(operation, request)
        starts = operation.mode == "start"
        response = {"reply": None} if starts else self._execute(operation, request)
        self._guard.check_for_work(request["guard"])
        if not self._guard.busy:
            return self._execute(operation, request) if starts else response
        if operation.is_load:
            # This also closes the listeners, which stops the traffic from peers.
            self.stop_all()
        return {**response, "busy": self._guard.busy, "gpus_hang": self._guard.gpus_hang}

    def _observe(self, context: dict[str, Any], arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        container = context["container"] and decode(ContainerStart, context["container"])
        # Do not adopt a runtime's helpers, such as rootless Podman's pause process: other containers use them too.
        adopt_orphans(not (container and container.remove))
        kind = Pod if context.get("pod") else self._step if context["srun"] else Login
        on_host = kind(context, self._sources, timeout_s)
        self._context = Container(on_host, container, context["user"]) if container else on_host
        self._context.start()
        self._guard = LoadGuard()
        self._site_commands = context["site_commands"]
        self._connections = read_connections()
        views = self._context.observe(arguments, timeout_s)
        self._host = observe_host(views["job"]["slurm_job"] or context["slurm_job"], self._ssh)
        return {"host": self._host, **views}

    def _final_readings(self) -> dict[str, Any]:
        """Read the counters again, and after load the GPUs too, since that is when a weak one fails."""
        response: dict[str, Any] = {"reply": read_final_counters(self._connections)}
        if self._has_had_load and (health := self._host.gpu_health) and not health.timed_out:
            response["gpu_health"] = observe_gpu_health(self._host.gpus, command_lines())
        return {**response, **({SWEEP: self._sweeper.finish()} if self._sweeper else {})}

    def _start_site_checks(
        self, context: Login | Container, checks: list[Any], guard: dict[str, Any], keep_agent: bool
    ) -> None:
        """Start the site's commands. Ending the agent ends any load that is left, and the job user's processes."""
        if checks and not keep_agent:
            context.stop()
        self._site = SiteRunner(self._sources, self._site_commands, self._guard)
        self._site.start(checks, guard)

    def _execute(self, operation: Operation, request: dict[str, Any]) -> dict[str, Any]:
        arguments, timeout_s = request["arguments"], request["timeout_s"]
        if operation == OBSERVE:
            return {"reply": self._observe(request["context"], arguments, timeout_s)}
        if self._context is None:
            raise ChannelError("it was never started")
        self._has_had_load |= operation.is_load
        if SWEEP in arguments:
            self._sweeper = Sweeper(arguments.pop(SWEEP))
        if operation == READ_FIREWALL:
            return {"reply": observe_firewall()}
        if operation == READ_HARDWARE:
            return {"reply": observe_hardware(arguments["rails"])}
        if operation == START_SITE_CHECKS:
            self._start_site_checks(self._context, **arguments)
            return {"reply": None}
        if operation == COLLECT_SITE_CHECKS and self._site:
            return {"reply": self._site.collect(**arguments)}
        if operation == STOP:
            return self._final_readings()
        reply = self._context.call(operation, arguments, timeout_s)
        if operation == COLLECT_PATHS and any(item["neighbour_resolved"] is not None for item in reply["troubles"]):
            # The controller would request the firewall next, so including it saves a round.
            return {"reply": reply, "firewall": observe_firewall()}
        return {"reply": reply}

    def stop_all(self) -> None:
        """Stop the agent and kill all remaining descendants."""
        if self._site:
            self._site.cancel()
        if self._context:
            self._context.stop()
        # Orphans are reparented to this process, so each pass kills one more generation.
        deadline = time.monotonic() + 10
        while (children := children_of(os.getpid())) and time.monotonic() < deadline:
            for pid in children:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, os.WNOHANG)
            time.sleep(0.02)

    def exit(self, *_signal: object) -> NoReturn:
        """Stop everything, and end this process. It can be a signal's handler."""
        try:
            self.stop_all()
        finally:
            os._exit(0)
