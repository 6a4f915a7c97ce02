"""Measure CPU time, which other work on the machine distorts much less than wall-clock time."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path

from ansible_collections.railyard.fabric.plugins.module_utils._common.children import adopt_orphans, children_of


def cpu_s(pids: Iterable[int | None], own: bool = True) -> float:
    """Return the CPU seconds of the children that these processes have waited for, and with `own` theirs too."""
    ticks, fields = 0, slice(11 if own else 13, 15)
    for pid in pids:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[fields]))
    return ticks / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def orphans_counted() -> Iterator[None]:
    """End what the block's processes leave behind, such as Ansible's ssh connections, and count it as children."""
    earlier = set(children_of(os.getpid()))
    adopt_orphans(True)
    try:
        yield
    finally:
        while orphans := set(children_of(os.getpid())) - earlier:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        adopt_orphans(False)


def node_processes(pids: Iterable[int | None]) -> Iterator[int]:
    """Yield every process on the namespace nodes to which these processes belong."""
    namespaces = {os.readlink(f"/proc/{pid}/ns/uts") for pid in pids}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/uts") in namespaces:
                yield int(pid)
