"""Compare RDMA ports with the reference."""

from __future__ import annotations

from typing import Sequence

from .._model.efa import EFA_DRIVER
from .._model.link_rate import wire_gbps
from .._model.reference import KnownPort, KnownRail, Loss, Repair
from .._model.snapshot import Port
from .._observe.efa import efa_functions
from .interfaces import lower_rate
from .reading import Reading, UnreadableError

KERNEL_ERRORS = ("journalctl", "--dmesg", "--priority=warning")


def missing_port(node: str, rail: KnownRail, known: KnownPort, now: Reading) -> Loss:
    if known.driver == "rxe" and rail.interface:
        argv = ("rdma", "link", "add", known.name.partition(":")[0], "type", "rxe", "netdev", rail.interface.name)
        step = Repair("Create the soft-RoCE device again.", argv)
    elif known.pci_address and known.pci_address not in now.pci_addresses:
        step = Repair("Reseat or replace the NIC. This shows the kernel's errors.", KERNEL_ERRORS)
        return Loss("rail-missing", f"{node} has lost {known.name}, and its NIC at {known.pci_address}.", (step,))
    else:
        text = "Load the NIC's RDMA driver, or rebuild it for a new kernel. This shows the kernel's errors."
        step = Repair(text, KERNEL_ERRORS)
    return Loss("rdma-driver-missing", f"{node} no longer has the RDMA port {known.name}.", (step,))


def inactive_port(node: str, port: Port) -> Loss | None:
    if port.state == "ACTIVE":
        return None
    if not port.state:
        raise UnreadableError(f"the state of {port} cannot be read")
    if port.link_layer == "InfiniBand" and port.physical_state == "LinkUp":
        summary = f"{port} on {node} has a link, but is {port.state} instead of ACTIVE."
        return Loss("subnet-manager-missing", summary, (Repair("Start the subnet manager, or look in its log."),))
    step = Repair(f"Check the cable and the switch port of {port} on {node}.")
    if port.driver == EFA_DRIVER:
        step = Repair("Stop and start the instance, which moves it to another host, and report it to AWS.")
    return Loss("port-down", f"{port} on {node} is {port.state}, {port.physical_state}.", (step,))


def slower_port(node: str, known: KnownPort, port: Port) -> Loss | None:
    """Return the cause of a lower rate: a bond's member, the link itself, or PCIe."""
    up = sum(member.up for member in port.bond.members) if port.bond else 1
    slower = lower_rate(node, known.name, known.gbps, wire_gbps(port))
    idle = [member.name for member in port.bond.members if not member.active] if port.bond else []
    if slower and not (idle and port.bond and port.bond.mode != "active-backup") and up >= known.bond_members:
        return slower
    if slower or up < known.bond_members:
        lost = ", ".join(member.name for member in port.bond.members if not member.up) if port.bond else ""
        lost = lost or ", ".join(idle) or "a member"
        effect = f"runs at {wire_gbps(port):g} Gb/s, but ran at {known.gbps:g}" if slower else "has lost a standby"
        step = Repair(f"Check the cable and the switch port of {lost}, and that it is still in the bond.")
        summary = f"On {node}, the bond under {port} has lost {lost}, so the port {effect}."
        return Loss("bond-degraded", summary, (step,), is_error=bool(slower))
    return None


def narrower_pcie(node: str, known: KnownPort, port: Port) -> Loss | None:
    if known.pcie_gbps and not port.pci:
        raise UnreadableError(f"the PCIe link of {port} cannot be read")
    if not port.pci or (gbps := port.pci.speed_gts * port.pci.width) >= known.pcie_gbps:
        return None
    summary = f"{port.device} on {node} has a PCIe link of {gbps:g} Gb/s before overhead, but had {known.pcie_gbps:g}."
    step = Repair("Reseat the NIC. This shows how the link trained.", ("lspci", "-vv", "-s", port.pci.address))
    return Loss("pcie-degraded", summary, (step,), is_error=gbps < known.gbps)


def lost_gid(node: str, known: KnownPort, port: Port) -> Loss | None:
    if not (gid := known.gid):
        return None
    wanted = (gid.value, gid.roce_version, gid.interface)
    indexes = [item.index for item in port.gids if (item.value, item.roce_version, item.interface) == wanted]
    if gid.index in indexes or (indexes and not known.gid_is_pinned):
        return None
    if indexes:
        summary = f"NCCL uses GID {gid.index} of {port} on {node}, but {gid.value} has moved to index {indexes[0]}."
        text = "Reboot the node, which fills the table in order. NCCL 2.21 and later need no NCCL_IB_GID_INDEX."
    else:
        summary = f"{port} on {node} has lost its RoCE v{gid.roce_version} GID {gid.value}."
        text = f"Take {gid.interface} down and up with the node's network manager, so that the driver adds its GIDs."
    return Loss("gid-invalid", summary, (Repair(text),))


def lost_pkey(node: str, known: KnownPort, port: Port) -> Loss | None:
    keys = [key for index, key in port.pkeys.items() if known.pkey_index is None or index == str(known.pkey_index)]
    # A limited member may have become a full one.
    if not known.pkey or known.pkey in keys or known.pkey | 0x8000 in keys:
        return None
    place = "" if known.pkey_index is None else f" at index {known.pkey_index}"
    step = Repair(f"In the subnet manager, put {port} of {node} (GUID {port.node_guid}) back in that partition.")
    return Loss("pkey-mismatch", f"{port} on {node} has lost the partition key {known.pkey:#06x}{place}.", (step,))


def lost_efa(node: str, known: Sequence[KnownPort], now: Reading) -> Loss | None:
    """Compare the EFA devices by their number, since their names change when an instance moves to another host."""
    ports = [port for port in now.ports.values() if port.driver == EFA_DRIVER]
    if len(ports) < len(known):
        summary = f"{node} has {len(ports)} EFA devices, but had {len(known)}."
        if now.pci_addresses and len(efa_functions()) >= len(known):
            step = Repair("Load the driver. After a change of kernel, run AWS's EFA installer.", ("modprobe", "efa"))
            return Loss("efa-driver-missing", f"{summary} They are still on its PCI bus.", (step,))
        return Loss("efa-device-missing", summary, (Repair("Attach an EFA interface to every network card."),))
    down = list(filter(None, (inactive_port(node, port) for port in ports)))
    if len(ports) - len(down) < len(known):
        return down[0]
    slowest = min(port.gbps for port in known)
    rates = (lower_rate(node, str(port), slowest, port.rate_gbps) for port in ports if port.state == "ACTIVE")
    slower = next(filter(None, rates), None)
    return slower and slower._replace(fix=(Repair("Stop and start the instance, and report it to AWS."),))
