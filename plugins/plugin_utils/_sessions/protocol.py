"""What starts the supervisor in a session, and the lines that it reads. Its side is `_agent/session.py`."""

from __future__ import annotations

import functools
import json
import threading
from typing import Any, Literal

from ...module_utils._agent.client import POLL_S
from ...module_utils._common.channel import STUB
from ...module_utils._common.packing import pack
from .._common.command import command
from .._config.settings import Timeouts
from .._engine.bundle import packed_sources

SessionKind = Literal["ssh", "srun", "local"]

NO_PYTHON = "no Python 3.8 or later was found"

_PACKING = threading.Lock()
_TOO_OLD = 86
# The system's comes first, since distributions package pyverbs only for that one.
_PYTHONS = ("/usr/bin/python3", "python3", *(f"python3.{minor}" for minor in range(14, 7, -1)))


def start_script(python: str | None) -> str:
    """Return the line of shell script that runs the stub in the given Python, or in the first that is new enough."""
    stub = f"import sys;sys.version_info<(3,8) and sys.exit({_TOO_OLD});{STUB}"
    pythons = command(*([python] if python else _PYTHONS))
    failure = command(f"{NO_PYTHON} (tried {python or 'python3'})")
    return (
        f'for python in {pythons}; do command -v "$python" >/dev/null || continue; '
        f'"$python" {command("-I", "-B", "-c", stub)}; status=$?; [ $status = {_TOO_OLD} ] || exit $status; done; '
        f"echo {failure} >&2; exit 127"
    )


def prepare_program(kind: SessionKind) -> None:
    """Make the program's line in the background, while the sessions start."""
    threading.Thread(target=program_line, args=(kind,), daemon=True).start()


def program_line(kind: SessionKind) -> bytes:
    """Return the line that loads the program. It is made once, however many threads ask for it at a time."""
    with _PACKING:
        return _program_line(kind)


@functools.cache
def _program_line(kind: SessionKind) -> bytes:
    arguments = {"kind": kind, "lease_s": Timeouts().lease_s, "poll_s": POLL_S}
    return json.dumps({"sources": packed_sources(), "entry": "_agent.session", "arguments": arguments}).encode() + b"\n"


def request_line(message: dict[str, Any]) -> bytes:
    return f"{pack(message)}\n".encode()
