"""All-reduce results that nothing earlier explains."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from ....module_utils._model.traffic import GroupRequest, RankResult
from ..._cluster.topology import Fabric, Node
from ..._common.command import command, in_login
from ..._common.text import join_names, unique
from ..._common.units import format_busbw
from ..._findings.finding import Fault, Finding, Step, on_node
from ..._findings.logs.causes import first_causes, with_context
from ..._findings.logs.message import Kind
from ..._findings.logs.scan import Scan
from ..analysis.busbw import Expectation
from ..analysis.groups import Group, Ranks
from ..analysis.isolation import ALONE_PHASES, FaultIsolation, isolations
from .edits import login_user

ALLREDUCE_FAILED = Fault(
    "allreduce-failed",
    check="allreduce",
    meaning="An all-reduce failed or hung, and no known cause explains it.",
    fix="Go by the phase, the first rank to fail and its log.",
    blocks=(),
)
ALLREDUCE_WRONG_RESULT = Fault(
    "allreduce-wrong-result",
    check="allreduce",
    meaning="An all-reduce finished with wrong values.",
    fix="Keep jobs off these nodes until their GPUs, memory and adapters have been tested.",
    blocks=(),
)
ALLREDUCE_SLOW = Fault(
    "allreduce-slow",
    check="allreduce",
    meaning="At its large sizes, an all-reduce is below `fabric_min_busbw_gbytes_s` or far below what the rails carry. "
    "A warning if there is no floor and no node stands out in pairs.",
    fix="Look at the named nodes' processors, GPUs and switch ports, or if all are named at the spine.",
    blocks=(),
)
LAUNCHER_INTERMITTENT = Fault(
    "launcher-intermittent",
    check="allreduce",
    meaning="A warning: `mpirun` or `srun` failed to start nccl-tests, with no sign that a GPU or RDMA was used, and a "
    "retry started it.",
    fix="If it recurs, look at MPI, PMIx and the launcher's daemons on the named nodes.",
)

_PHASES = (*ALONE_PHASES, "launch", "rendezvous", "connect", "all-reduce", "sweep", "finish")
# How torch, Gloo and NCCL report a peer that has gone or is silent.
_LOST_PEER = re.compile(
    r"closed by|reset by|broken pipe|timed? ?out|remote process exited|failed to recv", re.IGNORECASE
)
_LOG_LINES = 6
# Less than even PCIe 3 carries through the host's memory.
_BELOW_ANY_BUS_GBYTES_S = 2
_TRAFFIC = ("connect", "all-reduce", "sweep")
_IN_TRAFFIC = {"gloo": ("link-flapping",), "nccl": ("link-flapping", "link-errors", "qos-mismatch", "acs-enabled")}
_SLOWING = {"gloo": ("link-flapping",), "nccl": (*_IN_TRAFFIC["nccl"], "pcie-degraded")}


def _failed_by_itself(rank: RankResult) -> bool:
    """Return whether the rank has an error of its own, and did not just lose a peer or wait for one."""
    if rank.outcome != "failed" or (rank.waited_for_peer and not rank.nccl_warning):
        return False
    return not _LOST_PEER.search(rank.nccl_warning or rank.error or "")


def _error_text(rank: RankResult) -> str:
    return f"{rank.error}, and NCCL had logged: {rank.nccl_warning}" if rank.nccl_warning else str(rank.error)


def _first_to_fail(group: Group) -> Ranks:
    """The ranks that got least far are the cause; those who then waited for them, or lost them, only noticed."""
    failed = group.ended("failed", "timeout")
    first_hand = [item for item in failed if _failed_by_itself(item[1])]
    # A rank may fail at the start of a phase while its peers are still ending the one before.
    phase = min((rank.phase for _host, rank in failed), key=_PHASES.index)
    if phase in ("all-reduce", "sweep") and first_hand:
        phase = min((rank.phase for _host, rank in first_hand), key=_PHASES.index)
    earliest = [item for item in failed if item[1].phase == phase]
    least = min(rank.phase_bytes for _host, rank in earliest)
    behind = [item for item in earliest if item[1].phase_bytes == least]
    # Those who wait run into their own timeout, and the one who is stuck into the deadline.
    stuck = [item for item in behind if item[1].outcome == "timeout"]
    culprits = [item for item in first_hand if item[1].phase == phase] or stuck or behind
    return sorted(culprits, key=lambda item: item[1].phase_s)


def _remedy(node: Node, order: GroupRequest, phase: str) -> Step:
    if phase == "launch":
        return Step(f"Go by the launcher's words above, until {node.job.user} can start all_reduce_perf by hand.")
    if phase not in ALONE_PHASES:
        return Step("Go by the error above, and validate with fabric_depth=full to test every path.")
    if node.outside:
        return Step(f"Fix the image or its options until {order.tool} loads in it, and finds the node's GPUs, if any.")
    text = "Fix the job's Python until this works, or name another in fabric_job_python."
    if order.tool == "torch":
        code = "import torch" + ("; torch.zeros(1).cuda()" if phase == "gpu" else "")
    elif phase == "gpu":
        text = "Fix the NVIDIA driver until this prints 0. If it does already, look for Xid errors in `dmesg`."
        code = 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'
    else:
        code = f"import ctypes; ctypes.CDLL({order.libnccl!r})"
    return on_node(node.name, text, *in_login(login_user(node), command(order.python, "-c", code)))


def _failure(search: FaultIsolation, group: Group) -> Finding:
    """Where all ranks wait alike, which of them gives up first is chance. The pairs know better."""
    fabric, backend, culprits = search.fabric, search.backend, _first_to_fail(group)
    found = (item for item in (*culprits, *group.ended("failed", "timeout")) if item[0] in search.culprits)
    host, rank = next(found, culprits[0])
    place = f"{'first ' if (host, rank) in culprits else ''}at rank {rank.rank} on {host}"
    error, scan = _error_text(rank), Scan()
    scan.read(host, iter(["\n".join([*rank.log, error]).encode(errors="replace")]))
    causes = [cause for cause in first_causes(with_context(scan.sightings)) if cause.message.kind is not Kind.HINT]
    size = f" at {rank.phase_bytes} bytes" if rank.phase_bytes else ""
    in_traffic = _IN_TRAFFIC[backend] if rank.phase in _TRAFFIC else ()
    return Finding(
        ALLREDUCE_FAILED,
        unique(host for host, _rank in culprits),
        f"The {backend} all-reduce stopped in its {rank.phase} phase{size}, {place}.",
        (_remedy(fabric.nodes[host], group.orders[host], rank.phase),),
        (error, *rank.log[-_LOG_LINES:], *(f"The log says that {item.message.meaning}." for item in causes)),
        candidates=unique([*(code for cause in causes for code in cause.codes), *in_traffic]),
    )


def _wrong(group: Group) -> Finding:
    wrong = group.ended("wrong")
    return Finding(
        ALLREDUCE_WRONG_RESULT,
        unique(host for host, _rank in wrong),
        f"The {group.order.backend} all-reduce gave wrong values.",
        (Step("Keep jobs off the nodes named here until their GPUs, memory and adapters have been tested."),),
        tuple(f"Rank {rank.rank} on {host}: {rank.error}." for host, rank in wrong[:3]),
    )


def _slow(search: FaultIsolation, expected: Expectation) -> Finding:
    """Without a floor or a node that stands out, the machines' own buses may be the limit."""
    on_buses = search.backend == "nccl" and search.fabric.hardware_rdma
    collapsed = on_buses and (search.fastest.busbw or 0) < _BELOW_ANY_BUS_GBYTES_S
    if search.culprits:
        advice = "Look on the nodes named here for busy or throttled processors and GPUs, then at their switch ports."
    else:
        advice = "Look at what the nodes share: the links between switches, flow control, and the library's settings."
    return Finding(
        ALLREDUCE_SLOW,
        search.first.members,
        f"The {search.backend} all-reduce reached a bus bandwidth of {format_busbw(search.fastest.busbw or 0)}, "
        f"where {expected.source}.",
        (Step(advice),),
        (f"Pairs of other nodes reach {format_busbw(search.usual)}.",) if search.culprits else (),
        severity="error" if expected.stated or search.culprits or collapsed else "warning",
        candidates=_SLOWING[search.backend] if search.culprits else (),
    )


def _how_it_went(pair: Group) -> str:
    if pair.passed:
        result = f"reach {format_busbw(pair.busbw or 0)}"
    elif pair.ended("failed", "timeout"):
        host, rank = _first_to_fail(pair)[0]
        result = f"stop in the {rank.phase} phase, first on {host}"
    else:
        result = "get wrong values"
    return f"By themselves, {join_names(pair.members)} {result}."


def _narrowed(search: FaultIsolation, finding: Finding) -> Finding:
    """What the pairs showed beats what the whole group's ranks suggest."""
    if search.culprits:
        hosts, pairs = tuple(search.culprits), unique(pair for own in search.culprits.values() for pair in own)
        lines = [f"It follows {join_names(hosts)}: the other nodes are good in pairs."]
        if unsure := [name for name in hosts if not search.is_singled_out(name)]:
            lines = [
                f"Too few nodes are good in pairs to try {join_names(unsure)} with one; validate again after a fix."
            ]
    elif search.undecided or not search.pairs:
        hosts, pairs = finding.hosts, ()
        lines = ["In pairs, no node stands out."] if search.pairs else []
    elif search.trouble != "slow" and (pairs := tuple(filter(search.is_bad, search.pairs))):
        hosts = unique(name for pair in pairs for name in pair.members)
        lines = ["Each node is good with another, so it is the way between these, or it comes and goes."]
    else:
        hosts, pairs = finding.hosts, ()
        lines = ["Every node is good in a pair, so it takes more nodes at once, or it comes and goes."]
    return replace(finding, hosts=hosts, evidence=(*lines, *map(_how_it_went, pairs[:4]), *finding.evidence))


def _among(members: Sequence[str], finding: Finding) -> Finding:
    blamed = set(finding.hosts)
    affected = tuple(name for name in members if name not in blamed)
    return replace(finding, affected=affected, scope="fabric" if members[1:] and not affected else None)


def _in_later_rounds(search: FaultIsolation, found: Container[str]) -> Iterator[Finding]:
    """Noise neither changes values nor stops a group, so these count whatever was being searched for."""
    later = [*search.pairs, *search.repeats]
    if "wrong" not in found and (wrong := [item for group in later for item in group.ended("wrong")]):
        own = [item for item in wrong if item[0] in search.culprits] or wrong
        yield _among(unique(host for host, _rank in wrong), _wrong(replace(search.first, ranks=own)))
    # A node that is known to be bad explains the end of its own pairs.
    stopped = [group for group in later if group.ended("failed", "timeout")]
    if "failed" not in found and (
        stopped := [group for group in stopped if not search.culprits.keys() & group.members]
    ):
        finding = _failure(search, stopped[0])
        yield _among(stopped[0].members, replace(finding, evidence=("That was in a later round.", *finding.evidence)))


def _retried_launches(search: FaultIsolation) -> Iterator[Finding]:
    for group in search.groups:
        if retried := [(host, rank.failed_launch) for host, rank in group.ranks if rank.failed_launch]:
            hosts = unique(host for host, _output in retried)
            summary = f"The launcher failed to start all_reduce_perf on {join_names(hosts)}, and a retry started it."
            advice = (
                "Jobs that start this way may fail now and then too. If this warning recurs, check the MPI and PMIx "
                "versions and the logs of slurmd or sshd on the nodes named here."
            )
            finding = Finding(LAUNCHER_INTERMITTENT, hosts, summary, (Step(advice),), retried[0][1], severity="warning")
            yield _among(group.members, finding)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for search in isolations(fabric):
        if search.never_launched:
            continue
        group = search.first
        failed = group.ended("failed", "timeout") and not search.mixes_networks
        found = {"failed": _failure(search, group)} if failed else {}
        found |= {"wrong": _wrong(group)} if group.ended("wrong") else {}
        found |= {"slow": _slow(search, search.expected)} if search.expected and search.stays_slow else {}
        for trouble, finding in found.items():
            yield _among(group.members, _narrowed(search, finding) if trouble == search.trouble else finding)
        yield from _in_later_rounds(search, found)
        yield from _retried_launches(search)
