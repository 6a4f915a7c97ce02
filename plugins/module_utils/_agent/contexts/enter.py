"""Take on the job's variables, give up root's exemption, and start Python again.

A new process is needed because the dynamic loader reads LD_LIBRARY_PATH only at start. The variables come over
stdin because a command line would show them to every user.
"""

from __future__ import annotations

import os
import resource
import sys
from typing import Any

_PR_CAPBSET_DROP = 24
_CAP_IPC_LOCK = 14


def _take_on_limit(which: int, carried: int, wanted: int | None) -> None:
    """Where Slurm handed on the limit that stood for the submitter's, do as it would have done with the real one."""
    soft, hard = resource.getrlimit(which)
    if soft == carried:
        capped = wanted is None or (hard != resource.RLIM_INFINITY and wanted > hard)
        resource.setrlimit(which, (hard if capped else wanted or 0, hard))


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    for limit in arguments["limits"]:
        _take_on_limit(*limit)
    if os.geteuid() == 0 and not arguments["exempt"]:
        import ctypes

        # Where this is refused, the limit is still judged by its size.
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(_CAP_IPC_LOCK), 0, 0, 0)
    os.execve(sys.executable, [sys.executable, *arguments["argv"]], {**os.environ, **arguments["environment"]})
