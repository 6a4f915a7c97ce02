"""Fill in the addresses, ports and tools with which one node sends traffic to another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ....module_utils._model import traffic
from ....module_utils._model.snapshot import JobView
from ..._cluster.routing import connects, sharing_subnet
from ..._cluster.topology import Node, per_snapshot
from ..._common.text import unique


class Carrier(NamedTuple):
    """How a test reaches its peer: the TCP listeners to try and from which address, and the ends of RDMA traffic."""

    endpoints: tuple[tuple[str, int], ...]
    source: str | None
    verbs: tuple[traffic.VerbsEndpoint, traffic.VerbsEndpoint] | None
    from_outside: bool


def _tool(one: JobView, other: JobView) -> str | None:
    """Return the tool for verbs traffic that both ends have, if any."""
    if one.rdma.pyverbs and other.rdma.pyverbs:
        return "pyverbs"
    return "perftest" if one.rdma.perftest and other.rdma.perftest else None


@per_snapshot
def _rails_by_address(node: Node) -> dict[str, str]:
    return {item.address.ip: name for name, item in node.rails.items() if item.address}


def _side_addresses(source: Node, target: Node, rail: str, others: Iterable[str]) -> list[str]:
    """Return the target's addresses for setting up queue pairs: the rail's first, and last any that TCP may miss."""
    own = target.rails[rail].address if source.rails[rail].address else None
    choices = unique([*([own.ip] if own else []), *target.side_addresses, *others])[:4]
    rails = _rails_by_address(target)
    return sorted(choices, key=lambda item: item in rails and not connects(source, rails[item], item))


def path_between(
    rail: str, source: Node, target: Node, checks: set[str], outside: bool | None = None
) -> traffic.PathRequest:
    """Return the request that probes one path.

    Unless `outside` says, verbs traffic leaves a container only if it lacks the tools.
    """
    here, there = source.rails[rail], target.rails[rail]
    listening = target.record.listening
    tcp_ports, rdma_cm_ports = (listening.tcp_ports, listening.rdma_cm_ports) if listening else ({}, {})
    address = there.address.ip if there.address and here.address else None
    local, remote = (source.verbs_ends.get(rail), target.verbs_ends.get(rail)) if "verbs" in checks else (None, None)
    if outside is None:
        outside = not _tool(source.job, target.job) and bool(source.host_login or target.host_login)
    tool = _tool(source.rdma_tools_view, target.rdma_tools_view) if outside else _tool(source.job, target.job)
    side_ports = listening.outside_ports if listening and outside and target.host_login else tcp_ports
    side_addresses = _side_addresses(source, target, rail, side_ports) if local else ()
    return traffic.PathRequest(
        peer=target.name,
        rail=rail,
        address=address,
        interface=here.address.interface if here.address else None,
        source=here.address.ip if here.address else None,
        # The routes alone cannot tell rails in one subnet apart, so applications must bind an address there.
        bind_source=bool(sharing_subnet(source, rail)),
        roce=here.port is not None and here.port.link_layer == "Ethernet",
        tcp_port=tcp_ports.get(address or "") if "tcp" in checks else None,
        rdma_cm_port=rdma_cm_ports.get(address or "") if "rdma_cm" in checks else None,
        verbs=(local, remote) if local and remote else None,
        by_perftest=tool != "pyverbs",
        out_of_band=tuple((item, side_ports[item]) for item in side_addresses if item in side_ports),
        from_outside=outside and local is not None,
    )


def carrier_between(rail: str, source: Node, target: Node, rdma: bool, outside: bool) -> Carrier:
    """Return the carrier of a test over RDMA or over TCP. With `outside`, RDMA traffic leaves the containers."""
    path = path_between(rail, source, target, {"verbs" if rdma else "tcp"}, outside=outside)
    if path.verbs:
        return Carrier(path.out_of_band, None, path.verbs, path.from_outside)
    return Carrier(((path.address, path.tcp_port),) if path.address and path.tcp_port else (), path.source, None, False)
