"""Start the agent where the job would run."""

from __future__ import annotations

import importlib.util
import os
import pwd
import shlex
import shutil
import sys
from typing import Any

from .._observe.commands import run
from .channel import STUB, ChannelError, Child

NEEDS_ROOT = "needs root, and this connection is not root"

_SYSTEM_PYTHON = "/usr/bin/python3"
_SUITABLE = "import sys, pyverbs; sys.exit(sys.version_info < (3, 8))"


class ContextError(Exception):
    """The job's context cannot be entered."""


def _python() -> str:
    """Distributions package pyverbs for their own Python only, which may not be the one that Ansible found."""
    if os.path.realpath(sys.executable) == os.path.realpath(_SYSTEM_PYTHON):
        return _SYSTEM_PYTHON
    if not importlib.util.find_spec("pyverbs") and run([_SYSTEM_PYTHON, "-I", "-c", _SUITABLE]).ok:
        return _SYSTEM_PYTHON
    return sys.executable


def _account(named: str | None) -> pwd.struct_passwd:
    became_root = os.environ.get("SUDO_USER") or os.environ.get("DOAS_USER")
    name = named or (became_root if os.geteuid() == 0 else None)
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise ContextError(f"there is no user {name or os.geteuid()}") from None


def _login(account: pwd.struct_passwd, argv: list[str]) -> Child:
    command = f"exec {shlex.join(argv)}"
    if os.geteuid() == 0:
        # su -l applies PAM's limits and environment, which sudo does not.
        return Child([shutil.which("su") or "/bin/su", "-l", account.pw_name, "-c", command])
    if account.pw_uid != os.geteuid():
        raise ContextError(f"logging in as {account.pw_name} {NEEDS_ROOT}")
    # Only root can open a PAM session, so this one has the limits of Ansible's own, fresh connection.
    shell = account.pw_shell or "/bin/sh"
    home = account.pw_dir if os.path.isdir(account.pw_dir) else "/"
    return Child([f"-{os.path.basename(shell)}", "-c", command], executable=shell, cwd=home)


def start_agent(context: dict[str, Any], sources: dict[str, str], timeout_s: float) -> Child:
    """`context` has the job's `user` and `environment`, and `login`: false to stay in this process's own."""
    argv = [_python(), "-I", "-B", "-c", STUB]
    try:
        child = _login(_account(context["user"]), argv) if context["login"] else Child(argv)
        entry = {"argv": argv, "environment": context["environment"], "root_is_named": context["user"] is not None}
        child.load(
            {name: sources[name] for name in ("_agent.loader", "_agent.enter")}, "_agent.enter", entry, timeout_s
        )
        child.load(sources, "_agent.agent", None, timeout_s)
    except (OSError, ChannelError) as error:
        raise ContextError(f"the login did not start Python: {error}") from None
    return child
