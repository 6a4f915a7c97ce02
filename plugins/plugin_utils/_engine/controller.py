"""Identify the controller's main process from its workers, so that what it leaves behind can be cleaned up."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import multiprocessing
import os
import secrets
import socket
import subprocess
from pathlib import Path

from ...module_utils._observe.limits import own_limits

_PID = (multiprocessing.parent_process() or multiprocessing.current_process()).pid
_WATCH = 'while kill -0 "$1"; do [ -d "$2" ] || exit 0; sleep 1; done; rm -rf "$2"'
_THEN_RUN = 'while kill -0 "$1"; do sleep 1; done; shift; for try in $(seq 12); do "$@" && exit; sleep 5; done'

submitted_limits = functools.cache(own_limits)
"""Return the limits that a job submitted from here would get. Call it once before changing a limit."""


def _machine() -> str:
    """Return an id that is equal wherever a process id means the same process."""
    parts = [socket.gethostname(), str(os.getuid())]
    with contextlib.suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def new_probe_name() -> str:
    return f"{_machine()}-{_PID}-{secrets.token_hex(12)}"


def is_abandoned(probe_name: str) -> bool:
    """Return whether the run on this machine that started the probe has died."""
    try:
        os.kill(int(probe_name.split("-")[1]), 0)
    except ProcessLookupError:
        return True
    except (OSError, ValueError, OverflowError, IndexError):
        pass
    return False


def _watch(script: str, *arguments: str, cwd: str | None = None) -> int:
    nothing, argv = subprocess.DEVNULL, ["/bin/sh", "-c", script, "railyard", str(_PID), *arguments]
    return subprocess.Popen(argv, stdin=nothing, stdout=nothing, stderr=nothing, cwd=cwd, start_new_session=True).pid


def run_when_gone(argv: list[str]) -> int:
    """Run a command once the main process has gone, and for a minute if it fails. Return its process group."""
    return _watch(_THEN_RUN, *argv)


def remove_when_killed(directory: Path) -> None:
    """Remove the directory once the main process has gone. Ansible does that at exit, but not if it is killed."""
    _watch(_WATCH, str(directory), cwd="/")
