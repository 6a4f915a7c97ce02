"""Find the launchers and ranks that this user can see. They are only read from /proc, and never disturbed."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import time
from typing import NamedTuple

from .._common.children import stat_fields
from .._common.commands import numbered_entries, read, read_value, report_hang
from .._common.redaction import redact_argv, redact_value
from .._model.launch import Processes, RunningProcess, Socket
from .environment import is_nccl_variable, is_rank_variable
from .job import name_of
from .limits import limits_of
from .sockets import read_sockets, socket_inodes

_LAUNCHER_ARGUMENT = re.compile(
    r"(.*/)?(torchrun|deepspeed|ds|bpslaunch|fairseq-(hydra-)?train)|torch\.distributed\.(run|launch)"
    r"|--distributed-(rank|init-method)(=.*)?"
)
_IDENTITY = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "DMLC_ROLE")
_SAMPLES, _SAMPLE_S = 4, 0.4
_MAX_CONNECTED = 64


class _Process(NamedTuple):
    parent: int
    stopped: bool
    started_s: float
    argv: list[str]
    environment: dict[str, str]

    @property
    def identity(self) -> tuple[object, ...] | None:
        """The variables that it shares with its helpers, such as data loaders. None if it is not part of a job."""
        python = re.match(r"python|pypy", os.path.basename(self.argv[0]))
        has_rank = all(self.environment.get(name, "").isdigit() for name in ("RANK", "WORLD_SIZE"))
        is_launcher = any(map(_LAUNCHER_ARGUMENT.fullmatch, self.argv[1:]))
        if python and (is_launcher or has_rank or "DMLC_ROLE" in self.environment):
            return tuple(map(self.environment.get, _IDENTITY))
        return None


def _processes() -> dict[int, _Process]:
    found = {}
    for pid in numbered_entries("/proc"):
        # Only its owner and root can read a process's environment.
        variables, stat = read(f"/proc/{pid}/environ"), stat_fields(pid)
        if variables and stat[19:] and re.fullmatch(r"[0-9]{2,30}", stat[1] + stat[19]):
            pairs = (item.partition("=")[::2] for item in variables.split("\0"))
            found[pid] = _Process(
                int(stat[1]),
                stat[0] in "Tt",
                int(stat[19]) / os.sysconf("SC_CLK_TCK"),
                read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0"),
                {
                    name: redact_value(name, value)
                    for name, value in pairs
                    if is_nccl_variable(name) or is_rank_variable(name)
                },
            )
    return found


def _sockets(pids: list[int]) -> set[Socket]:
    inodes = {inode for pid in pids for inode in socket_inodes(pid)}
    return {entry.socket for entry in read_sockets(pids[0]) if entry.inode in inodes}


def _persistent_sockets(samples: list[set[Socket]]) -> tuple[Socket, ...]:
    """Return the sockets worth reporting.

    Every connection is briefly in SYN_SENT, so that state counts only if it is seen in two samples.
    """
    seen = [item for sample in samples for item in sample if item.state == "dialling"]
    connecting = {(item.remote, item.remote_port): item for item in seen if seen.count(item) > 1}
    listening = [item for item in samples[-1] if item.state == "listening"]
    own_ports = {item.local_port for item in listening}
    # Stores have low ports, and the many connections among the ranks have high ones.
    outgoing = (item for item in samples[-1] if item.state == "connected" and item.local_port not in own_ports)
    return (*connecting.values(), *listening, *sorted(outgoing, key=lambda item: item.remote_port)[:_MAX_CONNECTED])


def _group_processes(table: dict[int, _Process]) -> tuple[dict[int, list[int]], dict[int, int | None]]:
    """Return the processes of each launcher or rank, including its helpers, and the parent launcher of each."""
    groups: dict[int, list[int]] = {}
    leaders: dict[int, int | None] = {}
    parents = {}
    for pid in sorted(table, key=lambda pid: (table[pid].started_s, pid)):
        leader, identity = leaders.get(table[pid].parent), table[pid].identity
        if identity and not (leader and table[leader].identity == identity):
            leaders[pid], groups[pid], parents[pid] = pid, [pid], leader
        elif leader:
            leaders[pid] = leader
            groups[leader].append(pid)
    return groups, parents


def observe_processes() -> Processes:
    with report_hang("reading /proc, as it does where a process is stuck in a driver"):
        table = _processes()
    groups, parents = _group_processes(table)
    samples: dict[int, list[set[Socket]]] = {pid: [] for pid in groups}
    for index in range(_SAMPLES if groups else 0):
        time.sleep(_SAMPLE_S if index else 0)
        for pid, members in groups.items():
            samples[pid].append(_sockets(members))
    running = []
    for pid in groups:
        # The process may have exited in the meantime.
        with contextlib.suppress(OSError, KeyError):
            limits = limits_of(pid)
            running.append(
                RunningProcess(
                    pid=pid,
                    parent=parents[pid],
                    user=name_of(pwd.getpwuid, os.stat(f"/proc/{pid}").st_uid),
                    age_s=round(time.clock_gettime(time.CLOCK_BOOTTIME) - table[pid].started_s, 1),
                    stopped=table[pid].stopped,
                    argv=redact_argv(table[pid].argv),
                    directory=os.readlink(f"/proc/{pid}/cwd"),
                    environment=table[pid].environment,
                    memlock_bytes=limits["memlock"],
                    open_files=limits["nofile"],
                    files_open=len(os.listdir(f"/proc/{pid}/fd")),
                    sockets=_persistent_sockets(samples[pid]),
                )
            )
    return Processes(tuple(running), tuple(item.socket for item in read_sockets() if item.socket.state == "listening"))


def port_holder(port: int) -> str:
    """Describe the process that is using a port, as far as this user can see."""
    held = [entry for entry in read_sockets() if entry.socket.local_port == port]
    inodes = {entry.inode for entry in held}
    for pid in numbered_entries("/proc"):
        if inodes & socket_inodes(pid):
            return f"process {pid} ({read_value(f'/proc/{pid}/comm')}) is using it"
    return f"a process of {name_of(pwd.getpwuid, held[0].uid)} is using it" if held else "another process is using it"
