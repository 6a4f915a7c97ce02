"""The agent in a fresh login of the job's user."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pwd
import shlex
import shutil
import subprocess
import sys
from typing import Any, Sequence

from ..._common.channel import STUB, ChannelError, Child
from ..._common.commands import run
from ..._model.operation import OBSERVE, Operation, ProblemCause, ProblemKind

PYTHON_FLAGS = ("-I", "-B", "-c")

_SYSTEM_PYTHON = "/usr/bin/python3"
_PYVERBS_CHECK = "import sys, pyverbs; sys.exit(sys.version_info < (3, 8))"


class ContextError(Exception):
    """The job's context cannot be entered."""

    def __init__(self, kind: ProblemKind, message: str, cause: ProblemCause | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.cause = cause


def _python() -> str:
    """Return the agent's Python. Distributions package pyverbs only for their own, which may not be Ansible's."""
    if os.path.realpath(sys.executable) == os.path.realpath(_SYSTEM_PYTHON):
        return _SYSTEM_PYTHON
    if not importlib.util.find_spec("pyverbs") and run([_SYSTEM_PYTHON, "-I", "-c", _PYVERBS_CHECK]).ok:
        return _SYSTEM_PYTHON
    return sys.executable


def stub_command() -> list[str]:
    return [_python(), *PYTHON_FLAGS, STUB]


def _account(user: str | None) -> pwd.struct_passwd:
    sudo_user = os.environ.get("SUDO_USER") or os.environ.get("DOAS_USER")
    name = user or (sudo_user if os.geteuid() == 0 else None)
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise ContextError("context", f"there is no user {name or os.geteuid()}") from None


def log_in(user: str | None, argv: list[str]) -> Child:
    """Start a command in a fresh login of `user`, by default the user that Ansible connected as."""
    account, command = _account(user), f"exec {shlex.join(argv)}"
    if os.geteuid() == 0:
        # su -l applies PAM's limits and environment, which sudo does not.
        return Child([shutil.which("su") or "/bin/su", "-l", account.pw_name, "-c", command])
    if account.pw_uid != os.geteuid():
        message = f"logging in as {account.pw_name} needs root, and this connection is not root"
        raise ContextError("context", message, "needs_root")
    # Only root can open a PAM session, so this shell inherits the limits of Ansible's fresh connection.
    shell = account.pw_shell or "/bin/sh"
    home = account.pw_dir if os.path.isdir(account.pw_dir) else "/"
    return Child([f"-{os.path.basename(shell)}", "-c", command], executable=shell, cwd=home)


def call_agents(
    operation: Operation, requests: list[tuple[Child | None, dict[str, Any]]], timeout_s: float
) -> list[Any]:
    """Send each agent its own arguments, and return their responses. The agents run concurrently."""
    for agent, arguments in requests:
        if agent is None:
            raise ChannelError("it was never started")
        agent.send({"operation": operation, "arguments": arguments})
    return [agent.receive(timeout_s) for agent, _arguments in requests if agent]


class Login:
    """Runs the agent in a login shell.

    `context` has the job's `user` and `environment`, and `login`, which is false to run the agent in this process's own
    session.
    """

    _agent: Child | None = None

    def __init__(self, context: dict[str, Any], sources: dict[str, str], start_timeout_s: float) -> None:
        self._context = context
        self._sources = sources
        self._start_timeout_s = start_timeout_s

    def _enter(self, child: Child, environment: dict[str, str], exempt: bool, limits: Sequence[Any] = ()) -> None:
        """Turn a child that runs the stub into the agent. Only an `exempt` root may lock memory beyond its limit."""
        # Unless this process is root, neither a login nor a step is, and a container is always exempt.
        if environment or limits or (os.geteuid() == 0 and not exempt):
            entry = {"argv": [*PYTHON_FLAGS, STUB], "environment": environment, "exempt": exempt, "limits": limits}
            child.load(self._sources, "_agent.contexts.enter", entry, self._start_timeout_s)
        child.load(self._sources, "_agent.agent", None, self._start_timeout_s)

    def start(self) -> None:
        argv, user = stub_command(), self._context["user"]
        environment = {} if self._context["container"] else self._context["environment"]
        try:
            self._agent = log_in(user, argv) if self._context["login"] else Child(argv)
            self._enter(self._agent, environment, user is not None)
        except (OSError, ChannelError) as error:
            raise ContextError("context", f"the login did not start Python: {error}") from None

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        return {"job": self.call(OBSERVE, arguments, timeout_s)}

    def call(self, operation: Operation, arguments: dict[str, Any], timeout_s: float) -> Any:
        return call_agents(operation, [(self._agent, arguments)], timeout_s)[0]

    def stop(self) -> None:
        if self._agent:
            # Closing stdin makes the agent exit, which lets su close its PAM session cleanly.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._agent.process.stdin.close()
                self._agent.process.wait(5)
