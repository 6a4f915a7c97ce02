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
from .._model.tasks import TASK_NAMES, TASK_VARIABLES
from .backends import loaded_libraries, named_backends, started_backends
from .environment import is_nccl_variable, is_rank_variable
from .job import name_of
from .limits import limits_of
from .sockets import read_sockets, socket_inodes

_LAUNCHER_ARGUMENT = re.compile(
    r"(.*/)?(torchrun|deepspeed|ds|bpslaunch|accelerate(-launch)?)"
    r"|torch\.distributed\.(run|launch)|accelerate\.commands\.\w+"
)
_FAIRSEQ_ARGUMENT = re.compile(r"(.*/)?fairseq-(hydra-)?train|--distributed-(rank|init-method)(=.*)?")
_RANK_NUMBERS = ("RANK", "LOCAL_RANK", *(kind.rank for kind in TASK_VARIABLES))
_IDENTITY = (*_RANK_NUMBERS, "WORLD_SIZE", "MASTER_PORT", "DMLC_ROLE")
_SAMPLES, _SAMPLE_S = 4, 0.4
_MAX_CONNECTED = 64


class _Process(NamedTuple):
    parent: int
    stopped: bool
    started_s: float
    argv: list[str]
    environment: dict[str, str]

    @property
    def identity(self) -> tuple[object, ...]:
        """The variables that it shares with its helpers, such as data loaders."""
        return tuple(map(self.environment.get, _IDENTITY))

    @property
    def is_python(self) -> bool:
        return os.path.basename(self.argv[0]).startswith(("python", "pypy"))

    @property
    def is_launcher(self) -> bool:
        """Whether it runs a launcher. A later argument may have such a name too, as in `--strategy deepspeed`."""
        program = next((word for word in self.argv[1:] if not word.startswith("-")), "")
        return self.is_python and bool(_LAUNCHER_ARGUMENT.fullmatch(program))

    @property
    def is_given_a_rank(self) -> bool:
        """Whether its command or its variables make it a rank, whatever it has done since."""
        has_rank = all(self.environment.get(name, "").isdigit() for name in ("RANK", "WORLD_SIZE"))
        is_fairseq = any(map(_FAIRSEQ_ARGUMENT.fullmatch, self.argv[1:]))
        return self.is_python and (has_rank or is_fairseq or "DMLC_ROLE" in self.environment)


class _Group(NamedTuple):
    """A launcher or a rank. `members` has its id, and those of its descendants with the same identity."""

    parent: int | None
    members: list[int]
    backends: tuple[str, ...]


def _is_reported(name: str) -> bool:
    return is_nccl_variable(name) or is_rank_variable(name) or name.startswith("TORCH_") or name in TASK_NAMES


def _is_in_own_container(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt")
    return False


def _processes(own_container: bool) -> dict[int, _Process]:
    found = {}
    for pid in filter(_is_in_own_container if own_container else None, numbered_entries("/proc")):
        # Only its owner and root can read a process's environment.
        variables, stat = read(f"/proc/{pid}/environ"), stat_fields(pid)
        if variables and stat[19:] and re.fullmatch(r"[0-9]{2,30}", stat[1] + stat[19]):
            pairs = (item.partition("=")[::2] for item in variables.split("\0"))
            found[pid] = _Process(
                int(stat[1]),
                stat[0] in "Tt",
                int(stat[19]) / os.sysconf("SC_CLK_TCK"),
                read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0"),
                {name: redact_value(name, value) for name, value in pairs if _is_reported(name)},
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


def _group_processes(table: dict[int, _Process]) -> dict[int, _Group]:
    """Return the launchers and the processes that may be ranks.

    A rank that was numbered in code shows only in its libraries and its own sockets. The controller, which sees both
    ends of a connection, decides whether such a process is part of a job.
    """
    groups: dict[int, _Group] = {}
    # Each process's nearest group, and the groups that it is a member of.
    nearest: dict[int, int | None] = {}
    memberships: dict[int, list[int]] = {}
    inodes = {pid: socket_inodes(pid) for pid in table}
    for pid in sorted(table, key=lambda pid: (table[pid].started_s, pid)):
        process, leader = table[pid], nearest.get(table[pid].parent)
        is_helper = bool(leader and table[leader].identity == process.identity)
        own = inodes[pid] - inodes.get(process.parent, set())
        is_numbered = not is_helper and any(name in process.environment for name in _RANK_NUMBERS)
        libraries = loaded_libraries(pid) if (own or is_numbered) and not process.is_launcher else set()
        # The connections of a rank's data loaders say nothing.
        has_sockets = libraries and not (leader and is_helper and groups[leader].backends)
        sockets = [entry.socket for entry in read_sockets(pid) if entry.inode in own] if has_sockets else []
        backends = started_backends(pid, libraries, sockets) if libraries else ()
        is_declared = process.is_launcher or process.is_given_a_rank
        is_own_group = bool(backends or sockets or (not is_helper and (is_declared or (libraries and is_numbered))))
        inherited = memberships.get(process.parent, []) if is_helper or not is_own_group else []
        if backends and leader and groups[leader].backends and named_backends(pid) and not named_backends(leader):
            # Its sockets made the parent look like a rank, but a rank would have the same threads as its child.
            groups[leader] = groups[leader]._replace(backends=())
        if is_own_group:
            groups[pid] = _Group(leader, [], backends)
        nearest[pid] = pid if is_own_group else leader
        memberships[pid] = [*inherited, pid] if is_own_group else inherited
        for group in memberships[pid]:
            groups[group].members.append(pid)
    return groups


def observe_processes(own_container: bool = False) -> Processes:
    """Return the launchers and ranks. `own_container` leaves out other jobs where the node's processes are visible."""
    with report_hang("reading /proc, as it does where a process is stuck in a driver"):
        table = _processes(own_container)
        groups = _group_processes(table)
    samples: dict[int, list[set[Socket]]] = {pid: [] for pid in groups}
    for index in range(_SAMPLES if groups else 0):
        time.sleep(_SAMPLE_S if index else 0)
        for pid, group in groups.items():
            samples[pid].append(_sockets(group.members))
    running = []
    for pid in groups:
        # The process may have exited in the meantime.
        with contextlib.suppress(OSError, KeyError):
            limits = limits_of(pid)
            running.append(
                RunningProcess(
                    pid=pid,
                    parent=groups[pid].parent,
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
                    backends=groups[pid].backends,
                    is_launcher=table[pid].is_launcher,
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
