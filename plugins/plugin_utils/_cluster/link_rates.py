"""What ports can carry, given their bonds and the PCIe links that they share."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ...module_utils._model.link_rate import wire_gbps as wire_gbps
from ...module_utils._model.snapshot import Port
from .._common.text import grouped


def _slot_gbps(port: Port) -> float:
    return port.pci.speed_gts * port.pci.width if port.pci else math.inf


def card_of(port: Port) -> str:
    """Return a name that the ports of one card share. NCCL fuses them into one device."""
    return port.pci.address.rpartition(".")[0] if port.pci else port.device


def capacity_gbps(ports: Iterable[Port]) -> float:
    """Return what these ports of one node can carry together."""
    cards = grouped((card_of(port), port) for port in ports)
    return sum(min(sum(map(wire_gbps, own)), _slot_gbps(own[0])) for own in cards.values())
