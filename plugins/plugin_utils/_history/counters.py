"""What the counters did between two runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...module_utils._model.counters import TCP_STACK
from ...module_utils._model.snapshot import Counters
from .._cluster.topology import Fabric, Node
from .._findings.finding import Finding
from .._report.model import CounterRise
from .._validation.analysis.counters import PortCounts, counts_between, devices_of
from .._validation.diagnose.counters import SINCE_LAST_RUN, cable_findings
from .._validation.diagnose.traffic_counters import traffic_findings


def _is_older(one: Counters, other: Counters) -> bool:
    """Return whether `one` was read before `other`. Of two concurrent runs, the one that read first may end last."""
    return one.boot_id == other.boot_id and one.uptime_s < other.uptime_s


def _lasting(node: Node, counters: Counters) -> Counters:
    """Leave out a pod's own interfaces and TCP stack, which are new in each run, and may have the node's names."""
    if not node.own_network:
        return counters
    ports = set(map(str, node.rail_ports.values()))
    return replace(counters, of={device: values for device, values in counters.of.items() if device in ports})


def counts_since(node: Node, before: Counters | None) -> list[PortCounts]:
    """Return what the node counted between `before` and the start of this run."""
    now = node.host.counters
    return list(counts_between(node, _lasting(node, before), now)) if before and not _is_older(now, before) else []


def notable_rises(ports: list[PortCounts]) -> Iterator[CounterRise]:
    """Yield the rises that are worth listing. The counters that healthy traffic moves rise every day."""
    for port in ports:
        for rise in port.rises:
            if rise.is_notable:
                yield CounterRise(
                    node=port.node.name,
                    rail=port.rail,
                    device=rise.device,
                    counter=rise.counter,
                    rise=rise.amount,
                    reset=rise.reset,
                    kind=rise.kind,
                    share=rise.share,
                )


def findings(fabric: Fabric, ports: list[PortCounts], under_repair: Mapping[str, set[str]]) -> Iterator[Finding]:
    """Yield the warnings for what these ports counted, except where a rail under repair accounts for it."""
    in_service = [port for port in ports if port.rail not in under_repair[port.node.name] and port.node.wants("node")]
    yield from cable_findings(fabric, in_service, SINCE_LAST_RUN)
    for finding in traffic_findings(fabric, ports, SINCE_LAST_RUN):
        repaired = any(finding.rail in under_repair[host] for host in finding.hosts)
        if not repaired and any(fabric.nodes[host].wants("node") for host in finding.hosts):
            yield finding


def updated(node: Node, before: Counters | None) -> Counters:
    """Return the counters to store: those at the end of the run, which itself reports what rose while it ran."""
    latest = node.record.counters or node.host.counters
    if before and _is_older(latest, before):
        return before
    kept = {TCP_STACK, *(device for attachment in node.rails.values() for device in devices_of(attachment))}
    counts = {device: values for device, values in latest.of.items() if device in kept}
    return _lasting(node, Counters(counts, latest.boot_id, latest.uptime_s))
