"""A kind of fault, a finding of it, and the steps that fix it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ...module_utils._model.switches import SwitchPort
from .._common.command import Command, command
from .._common.text import grouped, unique
from .._config.transports import INFINIBAND, TCP, Transport

Severity = Literal["error", "warning"]
Scope = Literal["node", "link", "fabric", "job"]

ALL_TRAFFIC = ("tcp", "rdma_cm", "verbs", "allreduce")
RDMA_TRAFFIC = ("rdma_cm", "verbs", "allreduce")
LOAD = ("loss", "bandwidth", "allreduce")

RETRIES_EXCEEDED = "NET/IB: Got completion from peer ADDRESS with status=IBV_WC_RETRY_EXC_ERR(12)"

MAX_EVIDENCE = 16

# What only verbs and rdma_cm print, and what NCCL prints of any network that is meant to bypass sockets.
_OF_VERBS = re.compile(r"NET/IB|RDMA_CM|ibv_|IBV_|libibverbs|async event|Port number")
_OF_OFFLOAD = re.compile(r"GPU Direct RDMA|Using network Socket")


@dataclass(frozen=True)
class Fault:
    """The definition of a finding code.

    Each is a constant in its rule's module, from which docs/findings.md is generated.
    """

    code: str
    meaning: str
    fix: str
    check: str = "node"
    """The check that it fails, as an error."""
    jobs_see: str = ""
    """Lines that a library prints, with `; ` between them. ADDRESS, NAME, PORT and N stand for what varies."""
    blocks: tuple[str, ...] = ("allreduce",)
    """The checks that it blocks on the blamed nodes, as an error. Bandwidth is also blocked with tcp or verbs."""
    scope: Scope = "node"
    defers: tuple[str, ...] = ()
    """The checks that it leaves for a later run on the blamed nodes, even as a warning."""

    def jobs_see_on(self, transport: Transport) -> list[str]:
        """Return the lines of `jobs_see` that a job can print on this transport."""
        return [
            line
            for line in self.jobs_see.split("; ")
            if (transport.rdma or not _OF_VERBS.search(line)) and not (transport.over_tcp and _OF_OFFLOAD.search(line))
        ]

    def on(
        self,
        host: str,
        summary: str,
        *fix: Step | Provision,
        evidence: tuple[str, ...] = (),
        severity: Severity = "error",
        rail: str | None = None,
        blocks: tuple[str, ...] | None = None,
    ) -> Finding:
        """Return a finding of this fault that blames one host."""
        return Finding(self, (host,), summary, fix, evidence, severity, rail, blocks=blocks)


outage_fault = partial(Fault, blocks=ALL_TRAFFIC)
"""Define a fault of a node that blocks all its traffic."""

allreduce_fault = partial(Fault, check="allreduce", blocks=())
"""Define a fault that the all-reduce shows. That is the last check, so it blocks none."""


@dataclass(frozen=True)
class Step:
    """One step of a fix, with its command if it has one."""

    text: str
    command: Command | None = None
    run_on: str | None = None
    disruptive: bool = False
    option: str | None = None
    """What to add to the command that starts the job's container."""
    user: str | None = None
    """Who runs the command, where that is not root."""
    launch: bool = False
    """The command starts the job."""
    for_admin: bool = False
    """The step has no command, but needs root."""
    patch: dict[str, Any] | None = field(default=None, hash=False)
    """A strategic merge patch of the job's pod templates."""


@dataclass(frozen=True)
class Provision:
    """A run of site.yml. It becomes a command once all the blamed hosts are known."""

    text: str
    tag: str
    whole_cluster: bool = False
    variable: str | None = None
    consent: str | None = None
    """The variable that must name the blamed hosts."""


@dataclass(frozen=True)
class Finding:
    """One occurrence of a fault: the hosts to blame, the evidence and the fix."""

    fault: Fault
    hosts: tuple[str, ...]
    summary: str
    fix: tuple[Step | Provision, ...]
    evidence: tuple[str, ...] = ()
    severity: Severity = "error"
    rail: str | None = None
    affected: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()
    blocks_affected: bool = False
    """It blocks checks on the affected hosts too, because their results would mislead."""
    located: bool = False
    """A node's own configuration shows the cause of this failure of traffic."""
    scope: Scope | None = None
    fails: tuple[str, ...] | None = None
    blocks: tuple[str, ...] | None = None
    """Scope, the checks that it fails and those that it blocks are the fault's unless given."""
    cuts_off: tuple[str, ...] = ()
    """The checks whose traffic it stops: between its hosts if its scope is `link`, or else from them to the rest."""
    merged_rails: tuple[str, ...] = ()
    switches: tuple[SwitchPort, ...] = ()
    """The switches or switch ports that it is about, where they are known."""

    @property
    def rails(self) -> tuple[str, ...]:
        """Its one rail, or those of the findings that were merged into it."""
        return (self.rail,) if self.rail else self.merged_rails

    @property
    def code(self) -> str:
        return self.fault.code

    def jobs_see(self, transports: Collection[Transport]) -> str:
        """Return what jobs print on any of these transports. With none, as for a log, the evidence decides."""
        shows_rdma = any(_OF_VERBS.search(line) or _OF_OFFLOAD.search(line) for line in self.evidence)
        possible = transports or [INFINIBAND if shows_rdma else TCP]
        return "; ".join(unique(line for transport in possible for line in self.fault.jobs_see_on(transport)))

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def failed_checks(self) -> tuple[str, ...]:
        return self.fails or (self.fault.check,)

    @property
    def blocked_checks(self) -> tuple[str, ...]:
        if self.blocks is not None:
            return self.blocks
        return self.fault.blocks if self.is_error else ()

    @property
    def blocked_hosts(self) -> tuple[str, ...]:
        """The hosts on which it blocks its `blocked_checks`."""
        return self.hosts + (self.affected if self.blocks_affected else ())


def on_node(node: str, text: str, *argv: object, disruptive: bool = False) -> Step:
    """Return a step whose command root runs on the node."""
    return Step(text, command(*argv), node, disruptive)


def _merge(parts: list[Finding]) -> Finding:
    hosts = unique(host for part in parts for host in part.hosts)
    lines = unique(line for part in parts for line in (part.summary, *part.evidence))[1:]
    if len(lines) > MAX_EVIDENCE:
        lines = (*lines[:MAX_EVIDENCE], f"({len(lines) - MAX_EVIDENCE} more lines like these.)")
    steps = unique(step for part in parts for step in part.fix)
    return replace(
        parts[0],
        hosts=hosts,
        evidence=lines,
        rail=None,
        merged_rails=unique(rail for part in parts for rail in part.rails),
        affected=unique(host for part in parts for host in part.affected if host not in hosts),
        switches=unique(port for part in parts for port in part.switches),
        candidates=unique(code for part in parts for code in part.candidates),
        fix=tuple(sorted(steps, key=lambda step: isinstance(step, Provision))),
        fails=unique(check for part in parts for check in part.failed_checks),
    )


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings of one fault on many nodes or rails into one. Errors come first."""
    groups = grouped(((finding.code, finding.severity), finding) for finding in findings)
    return sorted(map(_merge, groups.values()), key=lambda finding: not finding.is_error)
