"""On RoCE rails that have priority flow control: whether NCCL's traffic gets it, on every node."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._model.snapshot import Qos
from .._cluster.layout import Fabric, Node
from .finding import Finding, Provision, Step, listing, on_node
from .usual import usual

_ECN_CAPABLE = 2


def _words(priorities: tuple[int, ...]) -> str:
    return f"priority {listing(list(map(str, priorities)))}" if priorities else "no priority"


def _class_in_use(node: Node, qos: Qos) -> tuple[str, tuple[Step | Provision, ...]] | None:
    lossless = qos.lossless_priorities
    if qos.dscp_priorities:
        name, value = "NCCL_IB_TC", max(node.nccl.integer("NCCL_IB_TC", 0), 0)
        priority = qos.dscp_priorities.get(str(value >> 2), value >> 5)
        code_points = [int(code) for code, to in qos.dscp_priorities.items() if to in lossless]
        # 26 is the customary code point, where the table gives a choice.
        right = (26 if 26 in code_points else min(code_points, default=lossless[0] << 3)) << 2 | _ECN_CAPABLE
    else:
        name, value = "NCCL_IB_SL", max(node.nccl.integer("NCCL_IB_SL", 0), 0)
        priority, right = value, lossless[0]
    if priority in lossless:
        return None
    steps = (
        Step(f"Put `{name}: {right}` in job_env_overrides, if the switches keep that class lossless too."),
        Provision("Write it to the nodes.", "env", whole_cluster=True),
    )
    return f"{name}={value} puts NCCL's traffic on priority {priority}, and PFC is on for {_words(lossless)}", steps


def rules(fabric: Fabric) -> Iterator[Finding]:
    for rail in fabric.rails if fabric.transport == "roce" else ():
        ports = {node: place.port for node in fabric.nodes.values() if (place := node.rails[rail.name]).port}
        settings = {node: node.host.qos[str(port)] for node, port in ports.items() if str(port) in node.host.qos}
        if not any(qos.lossless_priorities for qos in settings.values()):
            continue
        wanted, others = usual(
            {node: qos.lossless_priorities for node, qos in settings.items() if qos.lossless_priorities}
        )
        for node, qos in settings.items():
            problem = _class_in_use(node, qos) if qos.lossless_priorities == wanted else None
            if qos.lossless_priorities != wanted and (port := ports[node]):
                switches = ("all:off", *(f"{priority}:on" for priority in wanted))
                argv = ("dcb", "pfc", "set", "dev", port.interfaces[0], "prio-pfc", *switches)
                step = on_node(node.name, "Set it as on the others, at every boot too.", *argv, disruptive=True)
                problem = (
                    f"{port} has PFC on for {_words(qos.lossless_priorities)}, where {others} {_words(wanted)}",
                    (step,),
                )
            if problem:
                summary = f"On {node.name}, {problem[0]}."
                yield Finding("qos-mismatch", (node.name,), summary, problem[1], severity="warning", rail=rail.name)
