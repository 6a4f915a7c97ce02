"""Query a node's InfiniBand subnets and their subnet managers with the diagnostic tools."""

from __future__ import annotations

import os
import re
import time
from typing import Callable, Collection, Iterable, NamedTuple

from ..._common.commands import run
from ..._observe.gpus import nvswitch_adapters

_DISCOVERY_TIMEOUT_S = 600
_MASTER_ATTEMPTS = 3


class LocalPort(NamedTuple):
    device: str
    number: str
    guid: str
    state: str

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


class Master(NamedTuple):
    guid: str
    priority: int


class PortChoice(NamedTuple):
    masters: dict[str, int | None]
    """The ports whose instance may run, each with the priority of the role's master on its subnet, if it has one."""
    warnings: list[str]


def guids_in(text: str) -> list[str]:
    return [f"0x{int(guid, 16):016x}" for guid in re.findall(r"\b0x[\da-f]{1,16}\b", text)]


def parse_ports(ibstat: str) -> list[LocalPort]:
    """Return the InfiniBand ports in the output of `ibstat`."""
    ports = []
    for device, details in re.findall(r"^\S+ '(.+)'\n((?:\t.*\n?)*)", ibstat, re.MULTILINE):
        for number, lines in re.findall(r"^\tPort (\d+):\n((?:\t\t.*\n?)*)", details, re.MULTILINE):
            fields = dict(re.findall(r"\t\t(.+?): (.*)", lines))
            if fields.get("Link layer") != "Ethernet" and (guids := guids_in(fields.get("Port GUID", ""))):
                ports.append(LocalPort(device, number, guids[0], fields.get("State", "")))
    return ports


def without_nvswitch_ports(ports: Iterable[LocalPort], sys: str = "/sys") -> list[LocalPort]:
    """Return the ports without those that lead to NVSwitches, which NVIDIA's nvlsm manages."""
    nvswitch_functions = nvswitch_adapters(sys)
    directory = f"{sys}/class/infiniband"
    return [
        port
        for port in ports
        if os.path.basename(os.path.realpath(f"{directory}/{port.device}/device")) not in nvswitch_functions
    ]


def query_master(port: LocalPort) -> Master | None:
    """Return the subnet's master, or None if none responds. That does not prove that there is none."""
    for attempt in range(_MASTER_ATTEMPTS):
        time.sleep(2 * attempt)
        output = run(["sminfo", "--Ca", port.device, "--Port", port.number])
        if found := re.search(r"sm guid (0x[\da-f]+),.* priority (\d+) state \d+ SMINFO_MASTER", output.text):
            return Master(guids_in(found[1])[0], int(found[2]))
    return None


def discover_subnet(port: LocalPort) -> set[str] | None:
    """Return the GUIDs of the ports on the subnet. Discovery uses directed routes, so it needs no subnet manager."""
    listing = run(["ibnetdiscover", "--ports", "--Ca", port.device, "--Port", port.number], _DISCOVERY_TIMEOUT_S)
    return (set(guids_in(listing.text)) or None) if listing.ok else None


def _foreign_master_problem(port: LocalPort, master: Master | None, ours: Collection[str]) -> str | None:
    if master and master.guid not in ours:
        return (
            f"the master of the subnet of {port} is {master.guid} (priority {master.priority}), which is not an "
            "instance of this role on a reachable host of opensm_hosts"
        )
    if not master and port.state != "Initializing":
        return (
            f"{port} is {port.state}, but no master responds, so its subnet manager is unknown (if it has none, "
            "reset that link with ibportstate and run this again)"
        )
    return None


def choose_ports(
    ports: Iterable[LocalPort],
    enabled: Collection[str],
    ours: Collection[str],
    master_of: Callable[[LocalPort], Master | None] = query_master,
    subnet_of: Callable[[LocalPort], set[str] | None] = discover_subnet,
) -> PortChoice:
    """Choose one port on each subnet.

    `enabled` are the ports with an enabled instance, and `ours` those with a running one, here or on a peer.
    """
    choice = PortChoice({}, [])
    seen: set[str] = set()
    for port in sorted(ports, key=lambda port: port.guid not in enabled and port.guid not in ours):
        is_running = port.guid in ours
        known = is_running or port.guid in enabled
        if port.guid in seen and not known:
            continue
        master, problem = None, None
        if port.state == "Down":
            problem = f"{port} has no link, so its subnet is unknown"
        else:
            master, subnet = None if port.state == "Initializing" else master_of(port), subnet_of(port)
            seen |= subnet or set()
            problem = _foreign_master_problem(port, master, ours)
            if not problem and not subnet and not known:
                problem = f"{port} cannot discover its subnet, possibly because of a management key"
        if is_running or not problem:
            choice.masters[port.guid] = master.priority if master and not problem else None
        if problem:
            stopped = "this host's instance is not started, but is still enabled for the next boot"
            outcome = (
                "this host's instance keeps running" if is_running else stopped if known else "the port is skipped"
            )
            choice.warnings.append(f"{problem}; {outcome}")
    return choice
