"""Keeps a run's load off a node that has become busy, or that another run is loading."""

from __future__ import annotations

import os
import re
import socket
import time
from typing import Any

from .._common import control
from .._common.commands import read
from .._observe.work import HUNG_GPUS, Work, command_lines, work_beside_load

_OWN_PROGRAMS = re.compile(r"railyard:|^\S*(ib_write_bw|ib_write_lat|all_reduce_perf)\b")
_SETTLE_S = 2


def _is_probe(work: Work) -> bool:
    """A process that is ending has no command line any more, and may hold its GPU for long."""
    directory = f"/proc/{work.id}"
    if work.kind != "gpu_process" or not os.path.isdir(directory):
        return False
    command = read(f"{directory}/cmdline")
    return not command or bool(_OWN_PROGRAMS.search(command))


class LoadGuard:
    def __init__(self) -> None:
        # The snapshot tells of these, or they are the run's own.
        self._known = {work for work in work_beside_load(command_lines()) if work.kind == "slurm_job"}
        self._claim: list[socket.socket] = []
        self.busy: list[str] = []
        self.gpus_hang = False

    def _new_work(self, submits: bool) -> list[Work]:
        new = (work for work in work_beside_load(command_lines()) if work not in self._known and not _is_probe(work))
        return [work for work in new if not (submits and work.kind == "slurm_job")]

    def _hold(self, name: str) -> bool:
        """An abstract socket's name is taken for all users, and is free again however its process ends."""
        try:
            self._claim.append(control.listen(name))
        except OSError:
            return False
        return True

    def _claim_node(self, run: str) -> bool:
        # Where the run's own name is taken, the inventory has this machine twice.
        return bool(self._claim) or not self._hold(f"load-{run}") or self._hold("load")

    def look(self, guard: dict[str, Any]) -> None:
        """A node that was busy once stays so for this run."""
        if not self.busy and guard["only_idle"] and self._new_work(guard["submits"]):
            # nvidia-smi may still list a probe that has just ended.
            time.sleep(_SETTLE_S)
            work = self._new_work(guard["submits"])
            self.busy, self.gpus_hang = list(map(str, work)), HUNG_GPUS in work
        if not self.busy and not self._claim_node(guard["run"]):
            self.busy = ["another validation"]
        while self.busy and self._claim:
            self._claim.pop().close()
