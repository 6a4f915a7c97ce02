"""All-reduce results that nothing earlier explains."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from ....module_utils._model.traffic import GroupRequest, RankResult
from ..._cluster.accelerators import vendor_of
from ..._cluster.topology import Fabric, Node
from ..._common.command import command, in_login
from ..._common.text import join_names, unique
from ..._common.units import format_busbw
from ..._findings.finding import Fault, Finding, Step, allreduce_fault, on_node
from ..._findings.logs.causes import root_causes
from ..._findings.logs.job_log import JobLog
from ..._findings.logs.message import Kind
from ..._findings.logs.scan import Scan
from ..analysis.busbw import Expectation
from ..analysis.groups import Group, Ranks, hosts_of
from ..analysis.isolation import ALONE_PHASES, FaultIsolation, Symptom, isolations
from .counters import LINK_ERRORS, LINK_FLAPPING
from .edits import login_user
from .gpus import ACS_ENABLED
from .ports import PCIE_DEGRADED
from .qos import QOS_MISMATCH

ALLREDUCE_FAILED = allreduce_fault(
    "allreduce-failed",
    meaning="An all-reduce failed or hung, and no known cause explains it.",
    fix="Start from the phase that failed, the first rank to fail and its log.",
)
ALLREDUCE_WRONG_RESULT = allreduce_fault(
    "allreduce-wrong-result",
    meaning="An all-reduce finished with wrong values.",
    fix="Keep jobs off these nodes until their GPUs, memory and NICs have been tested.",
)
ALLREDUCE_SLOW = allreduce_fault(
    "allreduce-slow",
    meaning="At its large sizes, an all-reduce is below `fabric_min_busbw_gbytes_s` or far below what its hardware "
    "should reach. A warning if that variable is unset, no node is singled out, and it does not crawl.",
    fix="Check the named nodes' CPUs, GPUs and switch ports. If all nodes are named, check the spine.",
)
LAUNCHER_INTERMITTENT = Fault(
    "launcher-intermittent",
    check="allreduce",
    meaning="A warning: `mpirun` or `srun` failed to start nccl-tests, with no sign that a GPU or RDMA was used, and a "
    "retry started it.",
    fix="If it recurs, check MPI, PMIx and the launcher's daemons on the named nodes.",
)

_PHASES = (*ALONE_PHASES, "launch", "rendezvous", "connect", "all-reduce", "sweep", "finish")
# How torch, Gloo and NCCL report a peer that has gone or is silent.
_LOST_PEER = re.compile(
    r"closed by|reset by|broken pipe|timed? ?out|remote process exited|failed to recv", re.IGNORECASE
)
_LOG_LINES = 6
_TELLING = (Kind.CAUSE, Kind.SYMPTOM, Kind.RETRY)
# Less than even PCIe 3 carries through the host's memory.
_BELOW_ANY_BUS_GBYTES_S = 2
_TRAFFIC_PHASES = ("connect", "all-reduce", "sweep")
_FAILURE_CANDIDATES = {
    "gloo": (LINK_FLAPPING.code,),
    "nccl": (LINK_FLAPPING.code, LINK_ERRORS.code, QOS_MISMATCH.code, ACS_ENABLED.code),
}
_SLOWNESS_CANDIDATES = {"gloo": (LINK_FLAPPING.code,), "nccl": (*_FAILURE_CANDIDATES["nccl"], PCIE_DEGRADED.code)}


def _failed_by_itself(rank: RankResult) -> bool:
    """Return whether the rank has an error of its own, and did not just lose a peer or wait for one."""
    if rank.outcome != "failed" or (rank.waited_for_peer and not rank.nccl_warning):
        return False
    return not _LOST_PEER.search(rank.nccl_warning or rank.error or "")


def _error_text(rank: RankResult) -> str:
    return f"{rank.error}, and NCCL had logged: {rank.nccl_warning}" if rank.nccl_warning else str(rank.error)


def _first_to_fail(group: Group) -> Ranks:
    """Return the ranks that made the least progress.

    They are the cause. The others only waited for them, or lost them.
    """
    failed = group.stopped
    own_errors = [item for item in failed if _failed_by_itself(item[1])]
    # A rank may fail at the start of a phase while its peers are still ending the one before.
    phase = min((rank.phase for _host, rank in failed), key=_PHASES.index)
    if phase in ("all-reduce", "sweep") and own_errors:
        phase = min((rank.phase for _host, rank in own_errors), key=_PHASES.index)
    earliest = [item for item in failed if item[1].phase == phase]
    least = min(rank.phase_bytes for _host, rank in earliest)
    behind = [item for item in earliest if item[1].phase_bytes == least]
    # Waiting ranks fail on their own timeout. A stuck rank is only stopped by the deadline.
    stuck = [item for item in behind if item[1].outcome == "timeout"]
    culprits = [item for item in own_errors if item[1].phase == phase] or stuck or behind
    return sorted(culprits, key=lambda item: item[1].phase_s)


def _fix(node: Node, request: GroupRequest, phase: str) -> Step:
    if phase == "launch":
        return Step(f"Fix the launcher error above, so that {node.job.account} can start all_reduce_perf by hand.")
    if phase not in ALONE_PHASES:
        return Step("See the error above, and validate with fabric_depth=full to test every path.")
    if node.in_container:
        return Step(f"Fix the image or its options so that {request.tool} loads in it and finds any GPUs of the node.")
    text = "Fix the job's Python so that this command succeeds, or set another in fabric_job_python."
    if request.tool == "torch":
        code = "import torch" + ("; torch.zeros(1).cuda()" if phase == "gpu" else "")
    elif phase == "gpu":
        vendor = vendor_of(node)
        text = (
            f"Fix the {vendor.title} driver so that this prints 0. "
            f"If it already does, look for errors from {vendor.kernel_log_tag} in `dmesg`."
        )
        library = vendor.runtime_library or request.libnccl
        code = f"import ctypes; print(ctypes.CDLL({json.dumps(library)}).{vendor.runtime_init}(0))"
    else:
        code = f"import ctypes; ctypes.CDLL({request.libnccl!r})"
    return on_node(node.name, text, *in_login(login_user(node), command(request.python, "-c", code)))


def group_failure(fabric: Fabric, group: Group, isolated: Container[str] = ()) -> Finding:
    """Return the finding for a group that failed or hung.

    When all ranks wait, which one gives up first is random, so the nodes that pairwise tests have `isolated` take
    precedence.
    """
    backend, culprits = group.request.backend, _first_to_fail(group)
    found = (item for item in (*culprits, *group.stopped) if item[0] in isolated)
    host, rank = next(found, culprits[0])
    location = f"{'first ' if (host, rank) in culprits else ''}at rank {rank.rank} on {host}"
    error, scan = _error_text(rank), Scan()
    scan.read(host, iter(["\n".join([*rank.log, error]).encode(errors="replace")]))
    found_causes = root_causes(JobLog(scan), set())
    # The probe knows better than one rank's log whether a rank crashed or was late.
    causes = [item for item in found_causes if item.lead.kind in _TELLING and item.lead.message.priority >= 0]
    size = f" at {rank.phase_bytes} bytes" if rank.phase_bytes else ""
    in_traffic = _FAILURE_CANDIDATES[backend] if rank.phase in _TRAFFIC_PHASES else ()
    summary = f"The {backend} all-reduce stopped in its {rank.phase} phase{size}, {location}."
    step = _fix(fabric.nodes[host], group.requests[host], rank.phase)
    evidence = (error, *rank.log[-_LOG_LINES:], *(f"The log says that {item.lead.meaning}." for item in causes))
    candidates = unique([*(code for cause in causes for code in cause.codes), *in_traffic])
    return Finding(ALLREDUCE_FAILED, hosts_of(culprits), summary, (step,), evidence, candidates=candidates)


def wrong_values(group: Group) -> Finding:
    wrong = group.ended("wrong")
    summary = f"The {group.request.backend} all-reduce gave wrong values."
    step = Step("Keep jobs off the nodes named here until their GPUs, memory and NICs have been tested.")
    evidence = tuple(f"Rank {rank.rank} on {host}: {rank.error}." for host, rank in wrong[:3])
    return Finding(ALLREDUCE_WRONG_RESULT, hosts_of(wrong), summary, (step,), evidence)


def _slow(isolation: FaultIsolation, expected: Expectation) -> Finding:
    """Return the finding for a slow all-reduce.

    With no configured minimum and no culprit, the nodes' own buses may be the limit.
    """
    on_buses = isolation.backend == "nccl" and isolation.fabric.hardware_rdma
    collapsed = (isolation.fastest.busbw or 0) < max(expected.crawling_gbytes_s, on_buses * _BELOW_ANY_BUS_GBYTES_S)
    if isolation.culprits:
        advice = "Check these nodes for busy or throttled CPUs and GPUs, then check their switch ports."
    else:
        advice = "Check what the nodes share: inter-switch links, flow control, and the library's settings."
    return Finding(
        ALLREDUCE_SLOW,
        isolation.first.members,
        f"The {isolation.backend} all-reduce reached a bus bandwidth of {format_busbw(isolation.fastest.busbw or 0)}, "
        f"but {expected.source}.",
        (Step(expected.advice or advice),),
        (f"Pairs of other nodes reach {format_busbw(isolation.typical_busbw)}.",) if isolation.culprits else (),
        severity="error" if expected.stated or isolation.culprits or collapsed else "warning",
        candidates=_SLOWNESS_CANDIDATES[isolation.backend] if isolation.culprits else (),
    )


def _describe_pair(pair: Group) -> str:
    if pair.passed:
        result = f"reach {format_busbw(pair.busbw or 0)}"
    elif pair.stopped:
        host, rank = _first_to_fail(pair)[0]
        result = f"stop in the {rank.phase} phase, first on {host}"
    else:
        result = "get wrong values"
    return f"As a pair, {join_names(pair.members)} {result}."


def _narrowed(isolation: FaultIsolation, finding: Finding) -> Finding:
    """Narrow a finding to the nodes that the pairwise tests blame, which overrule the whole group's ranks."""
    if isolation.culprits:
        hosts, pairs = tuple(isolation.culprits), unique(pair for own in isolation.culprits.values() for pair in own)
        lines = [f"The fault follows {join_names(hosts)}: the other nodes pass in pairs."]
        if unconfirmed := [name for name in hosts if not isolation.is_singled_out(name)]:
            lines = [
                f"Too few nodes pass in pairs to give {join_names(unconfirmed)} a healthy partner. "
                "Validate again after a fix."
            ]
    elif isolation.undecided or not isolation.pairs:
        hosts, pairs = finding.hosts, ()
        lines = ["Pairwise tests single out no node."] if isolation.pairs else []
    elif isolation.symptom != "slow" and (pairs := tuple(filter(isolation.is_bad, isolation.pairs))):
        hosts = unique(name for pair in pairs for name in pair.members)
        lines = [
            "Each node passes with a different peer. Suspect the switch path between these nodes, "
            "or an intermittent fault."
        ]
    else:
        hosts, pairs = finding.hosts, ()
        lines = ["Every node passes in a pair. The fault appears only with more nodes, or is intermittent."]
    return replace(finding, hosts=hosts, evidence=(*lines, *map(_describe_pair, pairs[:4]), *finding.evidence))


def with_affected(members: Sequence[str], finding: Finding) -> Finding:
    blamed = set(finding.hosts)
    affected = tuple(name for name in members if name not in blamed)
    return replace(finding, affected=affected, scope="fabric" if members[1:] and not affected else None)


def _in_later_rounds(isolation: FaultIsolation, found: Container[Symptom]) -> Iterator[Finding]:
    """Report wrong values and failures in the later rounds.

    Noise causes neither, so they count whichever symptom was being isolated.
    """
    later = [*isolation.pairs, *isolation.repeats]
    if "wrong" not in found and (wrong := [item for group in later for item in group.ended("wrong")]):
        own = [item for item in wrong if item[0] in isolation.culprits] or wrong
        yield with_affected(hosts_of(wrong), wrong_values(replace(isolation.first, ranks=own)))
    # A node that is known to be bad explains the failure of its own pairs.
    stopped = [group for group in later if group.stopped and not isolation.culprits.keys() & group.members]
    if "failed" not in found and stopped:
        finding = group_failure(isolation.fabric, stopped[0], isolation.culprits)
        evidence = ("This happened in a retest, not in the first all-reduce.", *finding.evidence)
        yield with_affected(stopped[0].members, replace(finding, evidence=evidence))


def _retried_launches(isolation: FaultIsolation) -> Iterator[Finding]:
    for group in isolation.groups:
        if retried := [(host, rank.failed_launch) for host, rank in group.ranks if rank.failed_launch]:
            hosts = unique(host for host, _output in retried)
            summary = f"The launcher failed to start all_reduce_perf on {join_names(hosts)}, and a retry started it."
            advice = (
                "Jobs that start this way may also fail intermittently. If this warning recurs, check the MPI and PMIx "
                "versions and the logs of slurmd or sshd on the nodes named here."
            )
            finding = Finding(LAUNCHER_INTERMITTENT, hosts, summary, (Step(advice),), retried[0][1], severity="warning")
            yield with_affected(group.members, finding)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for isolation in isolations(fabric):
        if isolation.never_launched:
            continue
        group = isolation.first
        failed = group.stopped and not isolation.mixes_networks
        found: dict[Symptom, Finding] = {"failed": group_failure(fabric, group, isolation.culprits)} if failed else {}
        if group.ended("wrong"):
            found["wrong"] = wrong_values(group)
        if isolation.expected and isolation.stays_slow:
            found["slow"] = _slow(isolation, isolation.expected)
        for symptom, finding in found.items():
            narrowed = _narrowed(isolation, finding) if symptom == isolation.symptom else finding
            yield with_affected(group.members, narrowed)
        yield from _in_later_rounds(isolation, found)
        yield from _retried_launches(isolation)
