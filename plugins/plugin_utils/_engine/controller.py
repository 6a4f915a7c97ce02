"""The ansible-playbook process, and what is cleared away if it dies. This runs in its workers."""

from __future__ import annotations

import contextlib
import hashlib
import multiprocessing
import os
import secrets
import socket
import subprocess
from pathlib import Path

_PID = (multiprocessing.parent_process() or multiprocessing.current_process()).pid
_WATCH = 'while kill -0 "$1"; do [ -d "$2" ] || exit 0; sleep 1; done; rm -rf "$2"'


def _machine() -> str:
    """The same wherever a process id means the same process."""
    marks = [socket.gethostname(), str(os.getuid())]
    with contextlib.suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]


def new_probe_name() -> str:
    return f"{_machine()}-{_PID}-{secrets.token_hex(12)}"


def is_abandoned(probe_name: str) -> bool:
    """Whether the run on this machine that started the probe has died."""
    try:
        os.kill(int(probe_name.split("-")[1]), 0)
    except ProcessLookupError:
        return True
    except (OSError, ValueError, OverflowError, IndexError):
        pass
    return False


def remove_when_killed(directory: Path) -> None:
    """Ansible removes its temporary directory at exit, but not if it is killed."""
    nothing = subprocess.DEVNULL
    argv = ["/bin/sh", "-c", _WATCH, "railyard", str(_PID), str(directory)]
    subprocess.Popen(argv, stdin=nothing, stdout=nothing, stderr=nothing, cwd="/", start_new_session=True)
