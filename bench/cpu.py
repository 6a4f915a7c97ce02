"""Measure CPU time, which other work on the machine distorts much less than wall-clock time."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def cpu_s(pids: Iterable[int | None]) -> float:
    """Return the CPU seconds of these processes, and of the children that they have waited for."""
    ticks = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def node_processes(pids: Iterable[int | None]) -> Iterator[int]:
    """Yield every process on the namespace nodes to which these processes belong."""
    namespaces = {os.readlink(f"/proc/{pid}/ns/uts") for pid in pids}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/uts") in namespaces:
                yield int(pid)
