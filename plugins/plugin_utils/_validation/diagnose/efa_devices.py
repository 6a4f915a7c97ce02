"""A node's EFA devices: on the bus, with a driver, usable by the job, and as many and as fast as its peers'."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.counters import CounterKind
from ....module_utils._model.efa import EFA_DRIVER, Efa, OfiPlugin
from ..._cluster.efa import efa_ports
from ..._cluster.topology import Fabric, Node
from ..._common.text import grouped, join_names
from ..._config.transports import EFA, transport_of
from ..._findings.finding import Fault, Finding, Step, on_node
from ..analysis.counters import describe_share, outliers, port_counts
from .links import PORT_DOWN
from .majority import majority
from .ports import Ports, pcie_findings, slow_ports
from .rdma_stack import RDMA_DEVICE_ACCESS, RDMA_DRIVER_MISSING, driver_log_step, verbs_finding

EFA_DEVICE_MISSING = Fault(
    "efa-device-missing",
    meaning="The node has no EFA device, or fewer than most nodes of its instance type. "
    "A warning where it has as many as they have, but fewer than that type can have.",
    fix="Launch the instance with an EFA interface on every network card.",
)
EFA_DRIVER_MISSING = Fault(
    "efa-driver-missing",
    meaning="An EFA device is on the PCI bus, but the kernel has no RDMA device for it.",
    fix="Load the module `efa`, or run AWS's EFA installer again after a change of kernel.",
)
EFA_ERRORS = Fault(
    "efa-errors",
    meaning="A warning: an EFA device retransmits, drops packets or loses its peers far more often than the others.",
    fix="If it recurs, move the instance to another host and report it to AWS.",
)

# From instance-profiles.conf of the GPU health check in aws-samples/awsome-distributed-training.
_DEVICES_OF_TYPE = {
    "p4d.24xlarge": 4,
    "p4de.24xlarge": 4,
    "p5.48xlarge": 32,
    "p5e.48xlarge": 32,
    "p5en.48xlarge": 16,
    "p6-b200.48xlarge": 8,
}
_ERROR_KINDS: tuple[CounterKind, ...] = ("rdma_retransmits", "ack_timeouts", "receive_discards")
_UNKNOWN = Efa({}, OfiPlugin())


def installer_step(node: Node) -> Step:
    """Return the step that installs AWS's rdma-core, libfabric and aws-ofi-nccl where the job runs."""
    if node.in_container:
        return Step(
            "Run AWS's EFA installer in the image: efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify"
        )
    return Step(f"Run AWS's EFA installer on {node.name} while it is idle.", for_admin=True)


def _move_step(node: Node) -> Step:
    return Step(
        f"If it persists, report {node.name} to AWS, and replace it or stop and start it to get another host. "
        "That ends its jobs and erases its instance store."
    )


def _facts(node: Node) -> Efa:
    return node.job.efa or _UNKNOWN


def _driver(node: Node) -> str:
    return _facts(node).driver_version or node.host.kernel


def _driven(node: Node) -> int:
    """Return how many EFA devices the kernel has, including those that a pod was not given."""
    return len(efa_ports(node.job)) + sum(transport_of(port) is EFA for port in node.withheld)


def _count(node: Node) -> int:
    return max(len(_facts(node).functions), _driven(node))


def _too_few(node: Node, wanted: int, others: str) -> Finding | None:
    count, kind = _count(node), _facts(node).instance_type
    has = f"{node.name} has {count} EFA device{'' if count == 1 else 's'}"
    attach = Step(
        f"Check that {node.name} has an interface of type efa or efa-only on every network card, and add the missing "
        "ones to its launch template. They cannot be attached while it runs."
    )
    if count < wanted:
        steps = (attach, driver_log_step(node), _move_step(node))
        return EFA_DEVICE_MISSING.on(node.name, f"{has}, but {others} {wanted}.", *steps)
    if not count:
        by_tcp = Step("If the instances are not meant to have EFA, set fabric_transport to tcp.")
        return EFA_DEVICE_MISSING.on(node.name, f"{has}, but the transport is {EFA}.", attach, by_tcp)
    if count < (most := _DEVICES_OF_TYPE.get(kind, 0)):
        summary = f"{has}, but a {kind} needs {most} for its full bandwidth."
        return EFA_DEVICE_MISSING.on(node.name, summary, attach, severity="warning")
    return None


def _without_driver(node: Node) -> Finding | None:
    functions, devices = _facts(node).functions, _driven(node)
    if devices >= len(functions):
        return None
    unbound = [address for address, bound in functions.items() if not bound]
    summary = f"{node.name} has {len(functions)} EFA devices on its PCI bus, but its kernel drives {devices}."
    evidence = (f"The driver is not bound to {join_names(unbound)}.",) if unbound else ()
    if devices:
        steps = (driver_log_step(node), _move_step(node))
    else:
        text = "Load the driver. If this kernel has none, run AWS's EFA installer again."
        steps = (on_node(node.name, text, "modprobe", EFA_DRIVER), driver_log_step(node))
    return EFA_DRIVER_MISSING.on(node.name, summary, *steps, evidence=evidence)


def _unusable(node: Node) -> Iterator[Finding]:
    for port in efa_ports(node.job):
        if port.state != "ACTIVE":
            summary = f"{port} on {node.name} is {port.state}, {port.physical_state}."
            yield PORT_DOWN.on(node.name, summary, driver_log_step(node), _move_step(node), blocks=("allreduce",))
        elif finding := verbs_finding(node, port):
            # The role rdma_drivers leaves EFA's software to AWS's installer.
            if finding.fault is RDMA_DRIVER_MISSING:
                finding = replace(finding, fix=(on_node(node.name, "Load the module.", "modprobe", "ib_uverbs"),))
            elif finding.fault is not RDMA_DEVICE_ACCESS:
                finding = replace(finding, fix=(installer_step(node),))
            yield finding


def _degraded(fabric: Fabric, nodes: list[Node]) -> Iterator[Finding]:
    """Compare each device with the one in the same place on other nodes.

    The kernel's own driver may report 100 Gb/s for any device, so rates are compared only between equal drivers.
    """
    configured = next(filter(None, (rail.rate_gbps for rail in fabric.rails)), None)
    kinds = {node: (_facts(node).instance_type, _driver(node), _count(node)) for node in nodes}
    places = grouped(((kinds[node], at), (node, port)) for node in nodes for at, port in enumerate(efa_ports(node.job)))
    for members in places.values():
        ports: Ports = dict(members)
        for finding in (*slow_ports(ports, configured), *pcie_findings(ports)):
            step = _move_step(fabric.nodes[finding.hosts[0]])
            yield replace(finding, fix=(step,), blocks=("allreduce",) if finding.is_error else ())


def _errors(nodes: list[Node]) -> Iterator[Finding]:
    """Warn of devices whose error counters rose far more than the others'. EFA retransmits in healthy jobs too."""
    counts = [
        port_counts(node, "", [str(port)], node.host.counters, node.record.counters)
        for node in nodes
        if node.record.counters
        for port in efa_ports(node.job)
    ]
    for kind in _ERROR_KINDS:
        for port, rise, norm in outliers(counts, kind):
            summary = f"During the run, {rise.device} on {port.node.name} counted {rise}."
            usual = f"The better devices have {describe_share(kind, norm.share)}."
            yield EFA_ERRORS.on(port.node.name, summary, _move_step(port.node), evidence=(usual,), severity="warning")


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    if fabric.transport is not EFA or not fabric.nodes:
        return
    working = []
    for nodes in grouped((_facts(node).instance_type, node) for node in fabric.nodes.values()).values():
        wanted, others = majority({node: _count(node) for node in nodes})
        for node in nodes:
            too_few = _too_few(node, wanted, others)
            findings = [lost] if (lost := _without_driver(node)) else list(_unusable(node))
            findings += [too_few] if too_few else []
            working += [] if any(finding.is_error for finding in findings) else [node]
            yield from findings
    yield from _degraded(fabric, working)
    yield from _errors(working)
