"""Read only those parts of this node that its reference has."""

from __future__ import annotations

import os
from functools import cached_property

from .._model.reference import KnownInterface
from .._model.snapshot import Network, Port, Route
from .._observe import netlink
from .._observe.network import observe_network
from .._observe.sysfs import read_ports


class UnreadableError(Exception):
    """Something that the reference has could not be read, so it is unknown whether the node still has it."""


def require_listing(directory: str, may_be_absent: bool = False) -> list[str]:
    """Return the names in a directory of sysfs. The observers take one that cannot be read for an empty one."""
    try:
        return os.listdir(directory)
    except OSError as error:
        if may_be_absent and isinstance(error, FileNotFoundError):
            return []
        raise UnreadableError(f"{directory} cannot be read: {error.strerror}") from None


class Reading:
    """The node's network, each part of which is read when it is first needed."""

    @cached_property
    def network(self) -> Network:
        return observe_network()

    @cached_property
    def routes(self) -> list[Route]:
        """All routes, of which `network` has only the widest."""
        return netlink.routes()

    @cached_property
    def ports(self) -> dict[str, Port]:
        require_listing("/sys/class")
        for device in require_listing("/sys/class/infiniband", may_be_absent=True):
            require_listing(f"/sys/class/infiniband/{device}/ports", may_be_absent=True)
        return {str(port): port for port in read_ports()}

    @cached_property
    def pci_addresses(self) -> list[str]:
        return require_listing("/sys/bus/pci/devices")

    def egress(self, known: KnownInterface, peer: str) -> str | None:
        """Return the interface by which a job's packet to a peer would leave, or None if it has no route."""
        source = (known.address or "").partition("/")[0] if known.by_source or known.by_port else None
        try:
            return netlink.route_to(peer, source, known.name if known.by_port else None).interface
        except OSError:
            return None
