"""The wanted configuration of one rail's interface."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from typing import Iterator, NamedTuple

from ..managed_files import header

HEADER = header("fabric_links")

# A rail's number is added to this for its routing table, the priority of its rule and the metric of its routes.
FIRST_RAIL_TABLE = 7400
RAIL_TABLES = range(FIRST_RAIL_TABLE, FIRST_RAIL_TABLE + 100)


class Route(NamedTuple):
    destination: str
    gateway: str | None
    table: int | None
    metric: int

    def __str__(self) -> str:
        via, table = f" via {self.gateway}" if self.gateway else "", f" in table {self.table}" if self.table else ""
        return f"{self.destination}{via}{table}"


@dataclass(frozen=True)
class Link:
    """One rail's interface, as it should be."""

    interface: str
    mark: int
    address: str | None = None
    """The address with its prefix length."""
    address_is_given: bool = False
    """Whether the address comes from the inventory. Otherwise it is the one that the interface has."""
    cidrs: tuple[str, ...] = ()
    mtu: int | None = None
    gateway: str | None = None
    source_routed: bool = False
    infiniband: bool = False
    ipoib_mode: str | None = None
    parent: str | None = None
    pkey: int | None = None

    @property
    def ip(self) -> str:
        return str(self.address).partition("/")[0]

    @property
    def version(self) -> int:
        return 6 if ":" in str(self.address) else 4

    def is_on_rail(self, address: str) -> bool:
        subnets = self.cidrs or (str(self.address),)
        return any(ipaddress.ip_interface(address).ip in ipaddress.ip_network(cidr, strict=False) for cidr in subnets)

    def captures(self, address: str) -> bool:
        """Return whether packets to that address would be routed through this link."""
        reached = (str(self.address), *(route.destination for route in self.routes())) if self.address else ()
        return any(ipaddress.ip_address(address) in ipaddress.ip_network(cidr, strict=False) for cidr in reached)

    def routes(self) -> Iterator[Route]:
        if not self.address:
            return
        subnet = ipaddress.ip_interface(self.address).network
        others = (ipaddress.ip_network(cidr) for cidr in self.cidrs if self.gateway and cidr != str(subnet))
        beyond = [str(other) for other in others if other.version == subnet.version]
        yield from (Route(cidr, self.gateway, None, self.mark) for cidr in beyond)
        if self.source_routed:
            yield Route(str(subnet), None, self.mark, self.mark)
            yield from (Route(cidr, self.gateway, self.mark, self.mark) for cidr in beyond)
