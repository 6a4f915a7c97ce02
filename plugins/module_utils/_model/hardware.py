"""What identifies a node and its adapters on an acceptance report. An empty string means that it is not known."""

from __future__ import annotations

from .._common.frozen import frozen
from .operation import Operation

READ_HARDWARE = Operation("read_hardware")


@frozen
class AdapterIdentity:
    rail: str
    name: str
    """The RDMA device and the interface, as far as it has them."""
    pci_address: str = ""
    model: str = ""
    part_number: str = ""
    serial_number: str = ""
    address: str = ""
    """The MAC address, or on InfiniBand the node GUID."""
    firmware: str = ""
    driver: str = ""
    driver_version: str = ""
    why_no_serial: str = ""


@frozen
class Hardware:
    model: str
    serial_number: str
    why_no_serial: str
    adapters: tuple[AdapterIdentity, ...]
