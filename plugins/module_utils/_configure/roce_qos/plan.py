"""What one run of roce_qos does on a node: what may change now, what must wait, and what is kept for the next boot."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Iterable

from ..._common.codec import decode
from ..._common.commands import read_value
from ..._observe.connection import connection_interfaces, ssh_addresses
from ..._observe.work import disruption_blocker
from ..boot_service import Service, install_boot_service
from ..boot_settings import read_settings
from ..change import Change, ChangeSet, Machine, ProvisionError
from ..rdma_drivers.connection import lowest_interfaces
from .boot import ROLE, Marking, Place, Stored, congestion_changes, queue_changes, tos_changes

_LINK_TIMEOUT_S = 90


@dataclass(frozen=True)
class Rail:
    device: str
    port: int
    interface: str | None
    """The one with the rail's address, which may be a VLAN or a bond. None on soft-RoCE."""


@dataclass(frozen=True)
class Request:
    host: str
    marking: Marking
    rails: dict[str, Rail]
    missing: tuple[str, ...]
    """Rails that have no device just now."""
    connection: tuple[str, ...]
    program: dict[str, str]


def physical(machine: Machine, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for name in names for item in lowest_interfaces(name, f"{machine.root}/sys")))


def _lldpad_manages(machine: Machine, interface: str) -> bool:
    if not machine.run(["pidof", "lldpad"]).ok:
        return False
    return "adminStatus=disabled" not in machine.run(["lldptool", "get-lldp", "-i", interface, "adminStatus"]).text


def _make_and_await_link(machine: Machine, interface: str, change: Change) -> None:
    """One port at a time, so that a bond stays up, and a port that the switch then shuts stops the rollout."""
    carrier = f"{machine.root}/sys/class/net/{interface}/carrier"
    was_up = read_value(carrier) == "1"
    change.make()
    deadline = time.monotonic() + _LINK_TIMEOUT_S
    while was_up:
        # The driver learns a moment later that the link went down.
        time.sleep(1)
        if read_value(carrier) == "1":
            return
        if time.monotonic() > deadline:
            raise ProvisionError(
                f"{interface} has no link {_LINK_TIMEOUT_S} s after its QoS was set. See its switch port."
            )


def _queues(
    machine: Machine, request: Request, interfaces: Iterable[str], why_wait: Callable[[], str | None]
) -> tuple[ChangeSet, dict[str, Marking]]:
    """Also gives the interfaces that will be as wanted after this work."""
    work, settled, needed = ChangeSet(), {}, {}
    protected = physical(machine, request.connection)
    for name in interfaces:
        left = f"On {request.host}, DSCP trust and PFC are not set on {name}:"
        try:
            changes = queue_changes(machine, name, request.marking)
        except ProvisionError as error:
            work.warnings.append(f"{left} {error} They need dcb from iproute2 5.12, and a port that is not virtual.")
            continue
        if _lldpad_manages(machine, name):
            command = f"lldptool set-lldp -i {name} adminStatus=disabled"
            work.warnings.append(f"{left} lldpad would overwrite them. Stop it, or run: {command}")
        elif not changes:
            settled[name] = request.marking
        elif name in protected:
            work.warnings.append(f"{left} that drops its link, and Ansible comes in by it. Connect another way.")
        else:
            needed[name] = changes
    if needed and (reason := why_wait()):
        names = ", ".join(needed)
        work.warnings.append(
            f"On {request.host}, DSCP trust and PFC are pending on {names}. That drops links; {reason}."
        )
        return work, settled
    for name, changes in needed.items():
        work.changes += [Change(item.text, partial(_make_and_await_link, machine, name, item)) for item in changes]
        settled[name] = request.marking
    return work, settled


def work_out(machine: Machine, request: Request, why_wait: Callable[[], str | None]) -> ChangeSet:
    """What was not set now is not stored either, or the next boot would do what had no consent."""
    before = read_settings(machine, ROLE, Stored) or Stored(request.marking, {}, {})
    places = {
        name: Place(rail.device, rail.port, physical(machine, filter(None, [rail.interface])))
        for name, rail in request.rails.items()
    }
    interfaces = dict.fromkeys(name for place in places.values() for name in place.interfaces)
    ports = {(place.device, place.port): place for place in places.values()}
    harmless = [change for place in ports.values() for change in tos_changes(machine, place, request.marking)]
    harmless += [change for name in interfaces for change in congestion_changes(machine, name, request.marking)]
    queues, settled = _queues(machine, request, interfaces, why_wait)

    rails = {**{name: place for name, place in before.rails.items() if name in request.missing}, **places}
    known = sorted({name for place in rails.values() for name in place.interfaces})
    given = {name: marking for name, marking in {**before.queues, **settled}.items() if name in known}
    devices = (
        *(f'SUBSYSTEM=="infiniband", KERNEL=="{name}"' for name in sorted({place.device for place in rails.values()})),
        *(f'SUBSYSTEM=="net", KERNEL=="{name}"' for name in known),
    )
    service = Service(ROLE, "RoCE QoS on the rails", request.program, Stored(request.marking, rails, given), devices)
    boot = install_boot_service(machine, service, request.host)
    return ChangeSet([*queues.changes, *harmless, *boot.changes], [*queues.warnings, *boot.warnings])


def plan_qos(module: Any, plan: dict[str, Any], may_change: bool, program: dict[str, str]) -> ChangeSet:
    request = decode(Request, {**plan, "program": program})
    if ssh_addresses():
        request = replace(request, connection=tuple(connection_interfaces()))
    blocker = partial(disruption_blocker, may_change, "roce_qos_change_on", request.host, drops_links=True)
    return work_out(Machine(module=module), request, blocker)
