"""The InfiniBand subnets that a node is on, and who manages them, as the diagnostic tools see it."""

from __future__ import annotations

import os
import re
import time
from typing import Callable, Collection, Iterable, NamedTuple

from ..._common.commands import run
from ..._observe.gpus import nvswitch_adapters

_DISCOVERY_TIMEOUT_S = 600
_MASTER_TRIES = 3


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


class Choice(NamedTuple):
    masters: dict[str, int | None]
    """The ports whose instance may run, each with the priority of the role's master on its subnet, if it has one."""
    warnings: list[str]


def guids_in(text: str) -> list[str]:
    return [f"0x{int(guid, 16):016x}" for guid in re.findall(r"\b0x[\da-f]{1,16}\b", text)]


def parse_ports(ibstat: str) -> list[LocalPort]:
    ports = []
    for device, about in re.findall(r"^\S+ '(.+)'\n((?:\t.*\n?)*)", ibstat, re.MULTILINE):
        for number, lines in re.findall(r"^\tPort (\d+):\n((?:\t\t.*\n?)*)", about, re.MULTILINE):
            fields = dict(re.findall(r"\t\t(.+?): (.*)", lines))
            if fields.get("Link layer") != "Ethernet" and (guids := guids_in(fields.get("Port GUID", ""))):
                ports.append(LocalPort(device, number, guids[0], fields.get("State", "")))
    return ports


def without_nvswitch_ports(ports: Iterable[LocalPort], sys: str = "/sys") -> list[LocalPort]:
    """NVIDIA's nvlsm manages what lies behind those."""
    taken = nvswitch_adapters(sys)
    directory = f"{sys}/class/infiniband"
    return [
        port for port in ports if os.path.basename(os.path.realpath(f"{directory}/{port.device}/device")) not in taken
    ]


def ask_master(port: LocalPort) -> Master | None:
    """None if no master answers, which does not show that there is none."""
    for attempt in range(_MASTER_TRIES):
        time.sleep(2 * attempt)
        answer = run(["sminfo", "--Ca", port.device, "--Port", port.number])
        if found := re.search(r"sm guid (0x[\da-f]+),.* priority (\d+) state \d+ SMINFO_MASTER", answer.text):
            return Master(guids_in(found[1])[0], int(found[2]))
    return None


def ask_subnet(port: LocalPort) -> set[str] | None:
    """The GUIDs of the ports on its subnet. Discovery goes by directed routes, so it needs no subnet manager."""
    listing = run(["ibnetdiscover", "--ports", "--Ca", port.device, "--Port", port.number], _DISCOVERY_TIMEOUT_S)
    return (set(guids_in(listing.text)) or None) if listing.ok else None


def _why_not_ours(port: LocalPort, master: Master | None, ours: Collection[str]) -> str | None:
    if master and master.guid not in ours:
        return (
            f"the master of the subnet of {port} is {master.guid} (priority {master.priority}), which is not this "
            "role's on a host of opensm_hosts that answers"
        )
    if not master and port.state != "Initializing":
        return (
            f"{port} is {port.state}, but no master answers, so its subnet's manager is not known (if it has none, "
            "reset that link with ibportstate and run this again)"
        )
    return None


def choose_ports(
    ports: Iterable[LocalPort],
    served: Collection[str],
    ours: Collection[str],
    master_of: Callable[[LocalPort], Master | None] = ask_master,
    subnet_of: Callable[[LocalPort], set[str] | None] = ask_subnet,
) -> Choice:
    """One port of each subnet. `served` have an enabled instance, and `ours` a running one, here or on a peer."""
    choice = Choice({}, [])
    seen: set[str] = set()
    for port in sorted(ports, key=lambda port: port.guid not in served and port.guid not in ours):
        runs = port.guid in ours
        known = runs or port.guid in served
        if port.guid in seen and not known:
            continue
        master, why = None, None
        if port.state == "Down":
            why = f"{port} has no link, so its subnet is not known"
        else:
            master, subnet = None if port.state == "Initializing" else master_of(port), subnet_of(port)
            seen |= subnet or set()
            why = _why_not_ours(port, master, ours)
            if not why and not subnet and not known:
                why = f"{port} may not explore its subnet, as under a management key"
        if runs or not why:
            choice.masters[port.guid] = master.priority if master and not why else None
        if why:
            stopped = "this host's instance is not started, but is still enabled for the next boot"
            outcome = "this host's instance runs on" if runs else stopped if known else "it is left alone"
            choice.warnings.append(f"{why}; {outcome}")
    return choice
