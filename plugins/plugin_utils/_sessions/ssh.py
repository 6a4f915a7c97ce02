"""Reach each node over one ssh session that lasts for the run, or as a child process if it is this machine."""

from __future__ import annotations

import contextlib
import functools
import re
import resource
import subprocess
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...module_utils._common.channel import ChannelError, ChannelTimeoutError, Inbox
from ...module_utils._model.operation import ProblemKind
from .._common.command import command
from .._common.errors import RailyardError, SettingsError
from .._engine.controller import submitted_limits
from .._engine.transport import TransportError
from .process import Process, end_all
from .protocol import NO_PYTHON, prepare_program, program_line, request_line, start_script

# A shared connection would have the resource limits of the time when it was opened.
_OPTIONS = (
    "BatchMode=yes",
    "ControlPath=none",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "LogLevel=INFO",  # A quieter ssh does not say why a login was refused.
)
_UNLESS_SET = {"connecttimeout none": "ConnectTimeout=10", "serveraliveinterval 0": "ServerAliveInterval=15"}
_LOGINS_AT_ONCE, _LOGIN_SLOT_S = 32, 2
"""A login that takes longer than this lets the next one begin, so that dead nodes hold up no other."""
_DROPPED = re.compile(r"(kex|ssh)_exchange_identification: (read: )?Connection (closed|reset)")
"""How a jump host's sshd turns away more logins than its MaxStartups."""
_RETRY_PAUSES_S = (0.2, 0.5, 1, 2)
_FILES_PER_NODE, _OTHER_FILES = 3, 256


@dataclass(frozen=True)
class Target:
    """How to log in to a node."""

    address: str | None
    """The name that ssh gets, or None for this machine."""
    user: str | None = None


class _Session(NamedTuple):
    process: Process
    inbox: Inbox

    def receive(self, timeout_s: float) -> Any:
        try:
            return self.inbox.receive(timeout_s)
        except ChannelTimeoutError as silence:
            with contextlib.suppress(ChannelTimeoutError):
                return self.inbox.receive(timeout_s - self.process.catch_up())
            raise silence


def _allow_open_files(nodes: int) -> None:
    limit, needed = submitted_limits()["nofile"], _FILES_PER_NODE * nodes + _OTHER_FILES
    if limit.hard is not None and limit.hard < needed:
        raise RailyardError(f"{nodes} nodes need {needed} open files here, and `ulimit -H -n` is {limit.hard}.")
    if limit.soft is not None and limit.soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def _ssh_command(config: str | None, address: str) -> list[str]:
    """Return ssh with its options. Timeouts are added only where the configuration for `address` has none."""
    ssh = ["ssh", *(["-F", config] if config is not None else [])]
    try:
        done = subprocess.run(
            [*ssh, "-G", "--", address], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError as error:
        raise RailyardError(f"Cannot start ssh on this machine: {error.strerror}.") from None
    if done.returncode:
        raise SettingsError(f"ssh cannot use its configuration: {' '.join(done.stderr.split())[:500]}")
    options = (*_OPTIONS, *(option for line, option in _UNLESS_SET.items() if line in done.stdout.splitlines()))
    return [*ssh, *(f"-o{option}" for option in options)]


def _kind_of(error: ChannelError) -> ProblemKind:
    return "python" if NO_PYTHON in str(error) else "context" if "sudo:" in str(error) else "connection"


class SshTransport:
    """A NodeTransport. Each node may be served by a thread of its own."""

    def __init__(self, targets: Mapping[str, Target], config: str | None = None, python: str | None = None) -> None:
        _allow_open_files(len(targets))
        address = next((target.address for target in targets.values() if target.address), None)
        self._ssh = _ssh_command(config, address) if address else []
        self._targets, self._script = targets, start_script(python)
        prepare_program("ssh" if address else "local")
        self._sessions: dict[str, _Session] = {}
        self._as_root: set[str] = set()
        self._login_slots = threading.Semaphore(_LOGINS_AT_ONCE)
        self._is_closed = False

    def become_root(self, host: str) -> bool:
        """Start the node's next session with sudo."""
        self._as_root.add(host)
        return True

    def command_line(self, host: str) -> list[str]:
        """Return the command that runs the stub on the host."""
        target, sudo = self._targets[host], ["sudo", "-n", "--"] if host in self._as_root else []
        if not target.address:
            files = submitted_limits()["nofile"].soft or "unlimited"
            return [*sudo, "/bin/sh", "-c", f"ulimit -S -n {files}; {self._script}"]
        user = ["-l", target.user] if target.user else []
        return [*self._ssh, *user, "--", target.address, command("exec", *sudo, "/bin/sh", "-c", self._script)]

    def _log_in(self, host: str, timeout_s: float) -> None:
        inbox = Inbox()
        with self._login_slots:
            if self._is_closed:
                raise ChannelError("the run has ended")
            process = Process(
                self.command_line(host), inbox.add_line, functools.partial(inbox.close, "the session ended")
            )
            self._sessions[host] = _Session(process, inbox)
            try:
                inbox.receive(_LOGIN_SLOT_S)
                return
            except ChannelTimeoutError:
                pass
        self._sessions[host].receive(timeout_s)

    def _open(self, host: str, timeout_s: float) -> None:
        if earlier := self._sessions.get(host):
            end_all([earlier.process])
        for pause_s in (*_RETRY_PAUSES_S, None):
            try:
                self._log_in(host, timeout_s)
                break
            except ChannelError as error:
                if pause_s is None or not _DROPPED.search(str(error)):
                    raise
                time.sleep(pause_s)
        self._sessions[host].process.write(program_line("ssh" if self._targets[host].address else "local"))

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        try:
            if "context" in message:
                self._open(host, timeout_s)
            if "poll" not in message:
                self._sessions[host].process.write(request_line(message))
            return dict(self._sessions[host].receive(timeout_s))
        except ChannelError as error:
            text = str(error)
            if session := self._sessions.get(host):
                end_all([session.process], wait_s=0)
                # The error has only the last lines, and a changed key's fingerprint is before them.
                text = " ".join(session.inbox.output) if "Host key verification failed" in text else text
            raise TransportError(_kind_of(error), text) from None

    def renew_login(self, host: str) -> None:
        """Do nothing, since every supervisor starts in a new session."""

    def close(self) -> None:
        self._is_closed = True
        end_all([session.process for session in list(self._sessions.values())])
