"""Apply the job's environment and limits, drop root's memlock exemption, and re-execute Python.

A new process is needed because the dynamic loader reads LD_LIBRARY_PATH only at start. The variables arrive on
stdin because a command line would show them to every user.
"""

from __future__ import annotations

import os
import resource
import sys
from typing import Any

_PR_CAPBSET_DROP = 24
_CAP_IPC_LOCK = 14


def _apply_limit(resource_id: int, placeholder: int, wanted: int | None) -> None:
    """If Slurm propagated the placeholder for the submitter's limit, apply the real limit as Slurm would have."""
    soft, hard = resource.getrlimit(resource_id)
    if soft == placeholder:
        capped = wanted is None or (hard != resource.RLIM_INFINITY and wanted > hard)
        resource.setrlimit(resource_id, (hard if capped else wanted or 0, hard))


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    for limit in arguments["limits"]:
        _apply_limit(*limit)
    if os.geteuid() == 0 and not arguments["exempt"]:
        import ctypes

        # If this fails, the controller still checks the value of the limit.
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(_CAP_IPC_LOCK), 0, 0, 0)
    os.execve(sys.executable, [sys.executable, *arguments["argv"]], {**os.environ, **arguments["environment"]})
