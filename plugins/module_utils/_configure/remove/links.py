"""Take Railyard's settings off all links of a node: from the stored configuration, the kernel and the manager."""

from __future__ import annotations

import glob
import re
import time
from dataclasses import replace
from functools import partial
from typing import Any, Callable

from ..._common.commands import run
from ..._observe.connection import ssh_addresses
from ..apply import as_changes
from ..change import Change, ChangeSet, Machine, check_output
from ..fabric_links import kernel, live, netplan, network_manager, networkd
from ..fabric_links.link import Link
from ..managed_files import Edit
from ..saved_state import records
from .marks import marked


def _commands(argvs: list[list[str]]) -> list[Change]:
    """NetworkManager cannot apply every change to a device that is up."""
    changes = (Machine().call(*argv) for argv in argvs)
    return [
        replace(change, warn_on_failure="NetworkManager did not reapply a profile") if "reapply" in argv else change
        for argv, change in zip(argvs, changes)
    ]


def _by_ip(interface: str, now: dict[str, Any], old: dict[str, Any]) -> list[list[str]]:
    if not old["exists"]:
        return [["ip", "link", "delete", "dev", interface]]
    setting = ["ip", "link", "set", "dev", interface]
    return [
        *live.route_deletions(interface),
        *(
            ["ip", "address", "del", item, "dev", interface]
            for item in now["addresses"]
            if item not in old["addresses"]
        ),
        *([[*setting, "type", "ipoib", "mode", old["mode"]]] if old["mode"] != now["mode"] else []),
        *([[*setting, "mtu", old["mtu"]]] if old["mtu"] != now["mtu"] else []),
    ]


def _give_back(addresses: dict[str, list[str]]) -> None:
    """A manager takes off what it does not know, and takes a moment to start on that."""
    time.sleep(3)
    for interface, wanted in addresses.items():
        for address in wanted:
            if address not in live.addresses(interface):
                check_output("ip", "address", "replace", address, "dev", interface)


def _tell_networkd(host: str, files: list[Edit], addresses: dict[str, list[str]]) -> ChangeSet:
    definitions = [netplan.definition_in(edit.old or "") for edit in files if edit.path.startswith("/etc/netplan/")]
    # After a run that failed halfway the files are gone, and networkd still has what was made of them.
    in_use = [path for name in addresses if (path := networkd.network_file(name))]
    definitions = sorted({*definitions, *filter(None, map(netplan.definition_of, in_use))})
    changes = [Change(f"generate netplan's {name} again", partial(netplan.generate, name)) for name in definitions]
    told = definitions or in_use or any(edit.path.startswith("/etc/systemd/network/") for edit in files)
    if not told or not run(["systemctl", "is-active", "systemd-networkd.service"]).ok:
        return ChangeSet(changes)
    # Every address of these links is either removed or given back.
    links = [Link(name, 0, cidrs=("0.0.0.0/0", "::/0")) for name in addresses]
    if harm := networkd.why_not_reload(links):
        words = f"On {host}, systemd-networkd is not told of the removal, since it would {harm}."
        return ChangeSet(
            changes, [f"{words} Until it reloads or the node boots, a loss of carrier may undo the change."]
        )
    return ChangeSet([*changes, *_commands([["networkctl", "reload"]])])


def _parent(interface: str) -> str:
    """Of a partition. Any other interface is its own."""
    return re.sub(r"\.[\da-f]{4}$", "", interface)


def _carries_ansible(interfaces: list[str], files: list[Edit]) -> bool:
    ends = ssh_addresses()
    parents = set(map(_parent, interfaces))
    return bool(
        live.ssh_interfaces() & {*interfaces, *parents} or (ends and any(f"{ends[1]}/" in str(e.old) for e in files))
    )


def remove_links(module: Any, host: str, why_wait: Callable[[], str | None]) -> ChangeSet:
    files, links, profiles = marked("fabric_links"), records("link"), records("profile")
    keyfiles = glob.glob("/etc/NetworkManager/system-connections/railyard-*")
    pending = f"Pending on {host}: the links keep Railyard's addresses, routes and MTU;"
    running = bool(links or profiles or keyfiles) and run(["nmcli", "connection", "show"], 60).ok
    if (profiles or keyfiles) and not running:
        return ChangeSet(warnings=[f"{pending} NetworkManager has them, and is not running."])
    nmcli, own = network_manager.removal(profiles) if running else ([], [])
    if not (links or profiles or nmcli) and all(edit.path == kernel.FILE for edit in files):
        return ChangeSet(as_changes(module, files))
    if _carries_ansible([*(link.subject for link in links), *own], files):
        return ChangeSet(warnings=[f"{pending} Ansible comes in by one of them, so connect over another network."])
    if why := why_wait():
        return ChangeSet(warnings=[f"{pending} {why}."])

    by_ip, addresses = live.rule_deletions(), {}
    for link in links:
        if (now := live.state(link.subject))["exists"]:
            old = link.without_railyard(now)
            by_ip += _by_ip(link.subject, now, old)
            addresses.update({link.subject: old["addresses"]} if old["exists"] else {})
    # A manager sets a partition's parent up again too.
    for parent in sorted({_parent(link.subject) for link in links} - {link.subject for link in links}):
        if (now := live.state(parent))["exists"]:
            addresses[parent] = now["addresses"]
    told = _tell_networkd(host, files, addresses)
    # The managers come after `ip`, so that what the site's own configuration says stands.
    changes = [*_commands(by_ip), *as_changes(module, files), *told.changes, *_commands(nmcli)]
    if had := "; ".join(f"{name} has {', '.join(items)}" for name, items in addresses.items() if items):
        changes.append(Change(f"see that {had}", partial(_give_back, addresses)))
    forgetting = [edit for record in (*links, *profiles) for edit in record.forget()]
    return ChangeSet([*changes, *as_changes(module, forgetting)], told.warnings)
