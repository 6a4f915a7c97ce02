"""The process tree, read from /proc."""

from __future__ import annotations

import glob

from .commands import read


def children_of(pid: int) -> list[int]:
    stats = ((path, read(path).rpartition(")")[2].split()) for path in glob.glob("/proc/[0-9]*/stat"))
    return [int(path.split("/")[2]) for path, fields in stats if fields[1:2] == [str(pid)]]


def process_tree(pid: int) -> list[int]:
    """Return the process and all its descendants."""
    return [pid, *(member for child in children_of(pid) for member in process_tree(child))]
