"""Compare this node with its reference. It sends no packet, needs no root, and ends within a deadline."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator, NamedTuple

from .._common.batch import Batch
from .._model.reference import KnownRail, Loss, NodeReference, Repair
from . import interfaces, ports
from .gpus import lost_gpu
from .reading import Reading, UnreadableError

DEADLINE_S = 10


class Comparison(NamedTuple):
    losses: tuple[Loss, ...] = ()
    unread: tuple[str, ...] = ()
    """What could not be compared, and why."""

    @property
    def errors(self) -> list[Loss]:
        return [loss for loss in self.losses if loss.is_error]

    @property
    def passed(self) -> bool:
        return not self.errors and not self.unread


def _outage(node: str, rail: KnownRail, now: Reading) -> Loss | None:
    """Return the first cause for which the rail carries nothing. Whatever else differs may only follow from it."""
    known = rail.interface
    interface = now.network.interfaces.get(known.name) if known else None
    port = now.ports.get(rail.port.name) if rail.port else None
    if rail.port and not port and (interface or not known or rail.port.pci_address):
        return ports.missing_port(node, rail, rail.port, now)
    if known and not interface:
        text = "Create the interface again, or find out why its NIC or driver is gone. This shows the kernel's errors."
        step = Repair(text, ports.KERNEL_ERRORS)
        return Loss("rail-missing", f"{node} no longer has the interface {known.name}.", (step,))
    if known and interface and not interface.up:
        step = Repair("Bring the interface up.", ("ip", "link", "set", "dev", known.name, "up"))
        fix = (step, *interfaces.restoration(known, now))
        return Loss("port-down", f"{known.name} on {node} is administratively down.", fix)
    if port and (inactive := ports.inactive_port(node, port)):
        return inactive
    if known and interface and not interface.running:
        # IPoIB has no carrier outside its partition.
        if rail.port and port and (partition := ports.lost_pkey(node, rail.port, port)):
            return partition
        step = Repair(f"Check the cable and the switch port of {known.name} on {node}.")
        return Loss("port-down", f"{known.name} on {node} is up, but has no carrier.", (step,))
    return None


def _rail_losses(node: str, rail: KnownRail, now: Reading) -> Iterator[Loss | None]:
    if outage := _outage(node, rail, now):
        yield outage
        return
    address = None
    if known := rail.interface:
        interface, address = now.network.interfaces[known.name], interfaces.lost_address(node, known, now)
        yield address or interfaces.lost_route(node, known, now)
        yield interfaces.changed_mtu(node, known, interface)
        yield interfaces.lower_rate(node, known.name, known.gbps, interface.rate_gbps)
    if rail.port:
        port = now.ports[rail.port.name]
        yield None if address else ports.lost_gid(node, rail.port, port)
        yield ports.lost_pkey(node, rail.port, port)
        yield ports.slower_port(node, rail.port, port)
        yield ports.narrower_pcie(node, rail.port, port)


def _network_parts(reference: NodeReference, now: Reading) -> dict[str, Callable[[], Iterator[Loss | None]]]:
    def on_rail(rail: KnownRail) -> Iterator[Loss | None]:
        return (loss and loss._replace(rail=rail.name) for loss in _rail_losses(reference.node, rail, now))

    def on_efa() -> Iterator[Loss | None]:
        yield ports.lost_efa(reference.node, reference.efa_ports, now)

    parts: dict[str, Callable[[], Iterator[Loss | None]]] = {
        item.name: partial(on_rail, item) for item in reference.rails
    }
    return {**parts, "the EFA devices": on_efa} if reference.efa_ports else parts


def compare(reference: NodeReference, now: Reading | None = None, deadline_s: float = DEADLINE_S) -> Comparison:
    """Return what the node has lost, and what could not be read. A read that hangs in a driver is left behind."""
    losses: list[Loss] = []
    unread: dict[str, str] = {}

    def on_gpus() -> Iterator[Loss | None]:
        yield lost_gpu(reference.node, reference.gpus, deadline_s * 0.8)

    groups = [_network_parts(reference, now or Reading()), {"the GPUs": on_gpus}]
    unread.update({name: f"there was no answer within {deadline_s:g} s" for group in groups for name in group})

    def compare_group(index: int) -> None:
        for name, part in groups[index].items():
            try:
                for loss in filter(None, part()):
                    losses.append(loss)
                del unread[name]
            except (UnreadableError, OSError, ValueError) as error:
                unread[name] = str(error)

    Batch(compare_group, range(len(groups)), len(groups)).results(deadline_s)
    in_order = sorted(losses, key=lambda loss: (not loss.is_error, loss.code == "gpu-missing"))
    return Comparison(tuple(in_order), tuple(f"{name}: {why}" for name, why in unread.copy().items()))
