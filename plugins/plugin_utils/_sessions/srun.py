"""Reach all nodes of an allocation through one srun step, with no ssh.

srun gives every task the same input, and labels each line of their output with the task's number.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Sequence
from typing import Any

from ...module_utils._agent.client import START_TIMEOUT_S
from ...module_utils._common.channel import ChannelError, Inbox
from .._common.errors import RailyardError, SettingsError
from .._common.ranges import fold_names
from .._config.hostfile import expand_node_list
from .._engine.transport import TransportError
from .process import Process, end_all
from .protocol import NO_PYTHON, prepare_program, program_line, request_line, start_script

_DEFAULTS = ("--job-name=railyard", "--mpi=none", "--cpu-bind=none", "--overlap", "--whole", "--immediate=30")
_FIXED = ("--ntasks-per-node=1", "--label", "--input=all", "--kill-on-bad-exit=0", "--no-kill", "--wait=0")
# These would give the step the shape of the job's own tasks, or send its output elsewhere.
_NOT_INHERITED = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|NNODES|\w+_PER_TASK|\w+_BIND\w*|DISTRIBUTION|HOSTFILE|EXACT|STD\w+MODE|UNBUFFEREDIO)"
    r"|SRUN_(CPUS_PER_TASK|TRES_PER_TASK|INPUT|OUTPUT|ERROR)"
)
_NAME_MARK = b"railyard@"
_LABELLED = re.compile(rb" *(\d+): (.*)", re.DOTALL)
_ABOUT_NODES = re.compile(r"srun: error: (?:(\S+): tasks? \d|.* failed on node (\S+):|Node failure on (\S+))")


class _Step:
    """One run of srun. Its output is sorted into an inbox for each node."""

    def __init__(self, options: Sequence[str], nodes: Sequence[str], script: str) -> None:
        self.inboxes = {node: Inbox() for node in nodes}
        self.failed: set[str] = set()
        """The nodes of which srun has reported an error."""
        self.own = Inbox()
        self.has_ended = threading.Event()
        self._tasks: dict[bytes, Inbox] = {}
        shape = (f"--nodelist={fold_names(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}")
        named = f'echo; echo "{_NAME_MARK.decode()}$SLURMD_NODENAME"; {script}'
        environment = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
        argv = ["srun", *_DEFAULTS, *options, *shape, *_FIXED, "/bin/sh", "-c", named]
        self.process = Process(argv, self._sort_line, self._end, env=environment)

    def _sort_line(self, line: bytes) -> None:
        if not (labelled := _LABELLED.match(line)):
            self._read_own_line(line)
        elif inbox := self._tasks.get(labelled[1]):
            inbox.add_line(labelled[2])
        elif labelled[2].startswith(_NAME_MARK):
            name = labelled[2].removeprefix(_NAME_MARK).decode(errors="replace")
            self._tasks[labelled[1]] = self.inboxes.get(name, self.own)
        else:
            self.own.add_line(labelled[2])

    def _read_own_line(self, line: bytes) -> None:
        self.own.add_line(line)
        if about := _ABOUT_NODES.match(text := line.decode(errors="replace")):
            with contextlib.suppress(SettingsError):
                for node in self.inboxes.keys() & expand_node_list(about[about.lastindex or 0]):
                    self.failed.add(node)
                    self.inboxes[node].close(text)

    def _end(self) -> None:
        self.has_ended.set()
        for inbox in self.inboxes.values():
            inbox.close(f"the step ended: {self.last_output}")

    @property
    def last_output(self) -> str:
        return " / ".join(list(self.own.output)[-3:]) or "srun printed nothing"

    def wait_for_tasks(self) -> dict[str, str]:
        """Wait until every task has started Python, and return why for those that have not."""
        deadline, errors = time.monotonic() + START_TIMEOUT_S, {}
        for node, inbox in self.inboxes.items():
            try:
                inbox.receive(deadline - time.monotonic())
            except ChannelError as error:
                errors[node] = str(error)
        return errors


class SrunTransport:
    """A NodeTransport. Each node may be served by a thread of its own."""

    def __init__(self, job: str, nodes: Sequence[str], options: Sequence[str] = (), python: str | None = None) -> None:
        self._options, self._nodes, self._script = (f"--jobid={job}", *options), list(nodes), start_script(python)
        self._step: _Step | None = None
        self._not_started: dict[str, str] = {}

    def start(self) -> None:
        """Start the step. srun gives up if one node cannot launch its task, so it is started again without those."""
        prepare_program("srun")
        while nodes := [node for node in self._nodes if node not in self._not_started]:
            self._step = step = _Step(self._options, nodes, self._script)
            errors = step.wait_for_tasks()
            if not step.failed and len(errors) == len(nodes):
                raise RailyardError(f"Slurm did not start a step on the job's nodes: {step.last_output}")
            refused = {node: error for node, error in errors.items() if "failed on node" in error}
            self._not_started |= refused or errors
            if not refused:
                step.process.write(program_line("srun"))
                return
            end_all([step.process])

    def become_root(self, host: str) -> bool:
        """Return False, since a step runs as the job's user."""
        return False

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        if host in self._not_started or not self._step:
            error = self._not_started[host]
            raise TransportError("python" if NO_PYTHON in error else "srun", error)
        if "poll" not in message:
            self._step.process.write(request_line(host, message))
        try:
            return dict(self._step.inboxes[host].receive(timeout_s))
        except ChannelError as error:
            # A step that was cancelled, or reached its time limit, says nothing about the node.
            raise TransportError("unavailable" if self._step.has_ended.wait(2) else "srun", str(error)) from None

    def renew_login(self, host: str) -> None:
        """Do nothing, since the step has the limits of the shell that runs the command."""

    def close(self) -> None:
        end_all([self._step.process] if self._step else [])
