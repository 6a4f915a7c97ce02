"""On RoCE rails that have priority flow control: whether NCCL's traffic gets it, on every node."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.snapshot import Port, Qos
from ....module_utils._observe.qos import traffic_class_file
from ..._cluster.topology import Fabric, Node
from ..._common.command import command, redirected
from ..._common.text import join_names
from ..._config.transports import ROCE
from ..._findings.finding import RETRIES_EXCEEDED, Fault, Finding, Provision, Step, on_node
from .majority import majority
from .places import at_switch_port

QOS_MISMATCH = Fault(
    "qos-mismatch",
    meaning="Where PFC is set up, NCCL's traffic class does not get it, or nodes differ. A warning until jobs fail.",
    fix="Set `fabric_roce_dscp` and provision, or set NCCL_IB_TC and PFC by hand.",
    jobs_see=RETRIES_EXCEEDED,
)

_ECN_CAPABLE = 2

_Problem = tuple[str, tuple[Step | Provision, ...]]
"""What is wrong on a node, and the fix."""


def _format_priorities(priorities: tuple[int, ...]) -> str:
    return f"priority {join_names(list(map(str, priorities)))}" if priorities else "no priority"


def _priority_of(qos: Qos, traffic_class: int) -> int:
    return qos.dscp_priorities.get(str(traffic_class >> 2), traffic_class >> 5)


def _code_point(qos: Qos) -> int:
    """Return a DSCP that maps to a lossless priority, preferring the customary 26."""
    lossless = qos.lossless_priorities
    mapped = [int(code) for code, to in qos.dscp_priorities.items() if to in lossless]
    return 26 if qos.dscp_priorities.get("26", 3) in lossless else min(mapped, default=lossless[0] << 3)


def _permanent_fix(node: Node, qos: Qos) -> tuple[Provision, ...]:
    """Return the provisioning run that makes the correct `qos` permanent, if there is one.

    The role cannot configure several lossless priorities, or a mapping other than DSCP / 8.
    """
    consent = "Ports are changed only on the nodes in roce_qos_change_on."
    if node.settings.roce_dscp is not None:
        text = f"Permanently configure the ports and the job profile from fabric_roce_dscp. {consent}"
        return (Provision(text, "links,env", whole_cluster=True),)
    dscp = _code_point(qos)
    if qos.lossless_priorities != (dscp >> 3,) or not dscp >> 3:
        return ()
    text = (
        f"If the switches trust DSCP, this makes it permanent. Keep `fabric_roce_dscp: {dscp}` in the cluster's "
        f"variables. {consent}"
    )
    return (Provision(text, "links,env", whole_cluster=True, variable=f"fabric_roce_dscp={dscp}"),)


def _class_in_use(node: Node, qos: Qos) -> _Problem | None:
    lossless = qos.lossless_priorities
    if qos.dscp_priorities:
        name, value = "NCCL_IB_TC", max(node.nccl.integer("NCCL_IB_TC", 0), 0)
        priority = _priority_of(qos, value)
        correct = _code_point(qos) << 2 | _ECN_CAPABLE
    else:
        name, value = "NCCL_IB_SL", max(node.nccl.integer("NCCL_IB_SL", 0), 0)
        priority, correct = value, lossless[0]
    if priority in lossless:
        return None
    problem = (
        f"{name}={value} puts NCCL's traffic on priority {priority}, but PFC is on for {_format_priorities(lossless)}"
    )
    permanent = _permanent_fix(node, qos)
    if node.settings.traffic_class or (permanent and qos.dscp_priorities):
        wanted = node.settings.traffic_class or correct
        text = f"Jobs need `NCCL_IB_TC: {wanted}`. Remove any other value from their scripts and job_env_overrides."
        return problem, (Step(text), *permanent)
    text = f"Put `{name}: {correct}` in job_env_overrides, if the switches keep that class lossless too."
    return problem, (Step(text), Provision("Write it to the nodes.", "env", whole_cluster=True))


def _forced_class(node: Node, port: Port, qos: Qos, forced: int) -> _Problem | None:
    if (priority := _priority_of(qos, forced)) in qos.lossless_priorities:
        return None
    path = traffic_class_file(port.device, port.number)
    problem = (
        f"the driver forces traffic class {forced} on {port}, whatever NCCL_IB_TC says. That puts NCCL's traffic on "
        f"priority {priority}, but PFC is on for {_format_priorities(qos.lossless_priorities)}"
    )
    text = "Force a class that gets PFC, which also re-marks running jobs. Correct the script that sets it at boot too."
    write = redirected(path, command("echo", _code_point(qos) << 2 | _ECN_CAPABLE))
    return problem, (Step(text, write, node.name, disruptive=True),)


def _class_problem(node: Node, port: Port, members: tuple[Qos, ...]) -> _Problem | None:
    """Return why NCCL's traffic does not get PFC on some member. A forced class counts only where DSCP is trusted."""
    forced = members[0].forced_traffic_class
    problems = [
        _forced_class(node, port, qos, forced)
        if forced is not None and qos.dscp_priorities
        else _class_in_use(node, qos)
        for qos in members
    ]
    if all(problems) or not any(problems):
        return problems[0]
    good = members[problems.index(None)]
    names = [str(qos.interface) for qos, problem in zip(members, problems, strict=True) if problem]
    text = f"Give {join_names(names)} the DSCP trust and mapping of {good.interface}; `dcb app show` lists them."
    problem = f"NCCL's traffic gets PFC on {good.interface}, but not on {join_names(names)} of the same bond"
    return problem, (Step(text), *_permanent_fix(node, good))


def _pfc_problem(node: Node, port: Port, members: tuple[Qos, ...], reference: Qos, others: str) -> _Problem | None:
    wanted = reference.lossless_priorities
    if not (wrong := [qos for qos in members if qos.lossless_priorities != wanted]):
        return None
    switches = ("all:off", *(f"{priority}:on" for priority in wanted))
    names = [qos.interface or port.interfaces[0] for qos in wrong]
    text = "Set PFC to match the other nodes (until the next boot)."
    steps = (
        on_node(node.name, text, "dcb", "pfc", "set", "dev", name, "prio-pfc", *switches, disruptive=True)
        for name in names
    )
    where = f"{names[0]}, a member of {port}," if members[1:] else str(port)
    found = _format_priorities(wrong[0].lossless_priorities)
    problem = f"{where} has PFC on for {found}, but {others} {_format_priorities(wanted)}"
    return problem, (*steps, *_permanent_fix(node, reference))


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for rail in fabric.rails if fabric.transport is ROCE else ():
        ports = {node: port for node in fabric.nodes.values() if (port := node.rails[rail.name].port)}
        settings = {
            node: (qos, *qos.other_members) for node, port in ports.items() if (qos := node.host.qos.get(str(port)))
        }
        lossless = {node: qos for node, members in settings.items() for qos in members if qos.lossless_priorities}
        if not lossless:
            continue
        wanted, others = majority({node: qos.lossless_priorities for node, qos in lossless.items()})
        reference = next(qos for qos in lossless.values() if qos.lossless_priorities == wanted)
        for node, members in settings.items():
            port = ports[node]
            if problem := _pfc_problem(node, port, members, reference, others) or _class_problem(node, port, members):
                summary = f"On {node.name}, {problem[0]}."
                finding = QOS_MISMATCH.on(node.name, summary, *problem[1], severity="warning", rail=rail.name)
                yield at_switch_port(finding, node)
