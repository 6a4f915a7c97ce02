"""Links under NetworkManager: additions to the interface's stored profile, or a profile of ours where it has none."""

from __future__ import annotations

import re
from typing import Any, Iterator

from ..._common.commands import run
from ..change import check_output
from ..managed_files import Edit
from ..saved_state import SavedState
from . import live
from .link import RAIL_TABLES, Link
from .manager import Configuration

_NMCLI = ("nmcli", "--escape", "no", "--wait", "60")


def manages(interface: str) -> bool:
    state = run([*_NMCLI, "--get-values", "GENERAL.STATE", "device", "show", interface], 60)
    return state.ok and "unmanaged" not in state.text


def _profile(link: Link) -> str | None:
    """Return the UUID of the stored profile in use, or else of one that names the interface."""
    rows = check_output(*_NMCLI, "--terse", "--fields", "UUID,DEVICE,FILENAME", "connection", "show").splitlines()
    # Those in /run are NetworkManager's automatic ones and last until the next boot, unless netplan put them there.
    stored = [row.split(":", 2) for row in rows if ":/run/" not in row or "/netplan-" in row]
    named = (uuid for uuid, device, _file in stored if not device and _interface_of(uuid) == link.interface)
    return next((uuid for uuid, device, _file in stored if device == link.interface), None) or next(named, None)


def _values(uuid: str, names: list[str]) -> dict[str, str]:
    output = check_output(*_NMCLI, "--terse", "--fields", ",".join(names), "connection", "show", uuid)
    return {**dict.fromkeys(names, ""), **dict(re.findall(r"^([^:\n]+):(.*)$", output, re.MULTILINE))}


def _interface_of(uuid: str) -> str:
    return _values(uuid, ["connection.interface-name"])["connection.interface-name"]


def _items(value: str) -> list[str]:
    return [item.strip() for item in value.split(",") if item.strip()]


def _site_items(value: str, mark_pattern: str) -> list[str]:
    marks = ((item, re.search(mark_pattern, item)) for item in _items(value))
    return [item for item, mark in marks if not mark or int(mark[1]) not in RAIL_TABLES]


def _routes(link: Link) -> Iterator[str]:
    for route in link.routes():
        arguments = (route.destination, route.gateway, route.metric, route.table and f"table={route.table}")
        yield " ".join(map(str, filter(None, arguments)))


def wanted_values(link: Link, old: dict[str, str], leased: bool = False) -> dict[str, str]:
    """Return the profile's settings with the link's merged in. A profile with a `leased` address keeps DHCP."""
    ip, medium, wanted = f"ipv{link.version}", "infiniband" if link.infiniband else "802-3-ethernet", {}
    if link.mtu:
        wanted[f"{medium}.mtu"] = str(link.mtu)
    if link.ipoib_mode:
        wanted["infiniband.transport-mode"] = link.ipoib_mode
    if not link.address:
        return wanted
    addresses = _items(old.get(f"{ip}.addresses", ""))
    if (link.address_is_given or not leased) and link.address not in addresses:
        others = [item for item in addresses if not link.is_on_rail(item)]
        wanted[f"{ip}.addresses"] = ", ".join([link.address, *others])
        wanted[f"{ip}.method"] = old.get(f"{ip}.method", "auto") if leased else "manual"
    rule = [f"priority {link.mark} from {link.ip} table {link.mark}"] if link.source_routed else []
    wanted[f"{ip}.routes"] = ", ".join([*_site_items(old.get(f"{ip}.routes", ""), r" (\d+)(?: |$)"), *_routes(link)])
    wanted[f"{ip}.routing-rules"] = ", ".join(_site_items(old.get(f"{ip}.routing-rules", ""), r"priority (\d+)") + rule)
    return wanted


def _new_profile(link: Link) -> dict[str, str]:
    values = {
        "type": "infiniband" if link.infiniband else "ethernet",
        "connection.id": f"railyard-{link.interface}",
        "connection.interface-name": link.interface,
        "connection.autoconnect-priority": "100",
        "ipv4.method": "disabled",
        "ipv6.method": "link-local",
    }
    if link.parent:
        values.update({"infiniband.parent": link.parent, "infiniband.p-key": f"{link.pkey:#06x}"})
    return values


def _lines(values: dict[str, str]) -> str:
    return "".join(f"{name}: {value}\n" for name, value in values.items() if value)


def _as_arguments(values: dict[str, Any]) -> list[str]:
    texts = {name: ", ".join(value) if isinstance(value, list) else value for name, value in values.items()}
    return [word for item in texts.items() for word in item]


def _as_state(values: dict[str, str]) -> dict[str, Any]:
    lists = (".addresses", ".routes", ".routing-rules")
    return {name: _items(value) if name.endswith(lists) else value for name, value in values.items()}


def _earlier(saved: SavedState, now: dict[str, Any]) -> dict[str, Any]:
    """Return the profile's previous values. A method that allows no address is left out if the site added one."""
    values = saved.without_railyard(now)
    for family in ("ipv4", "ipv6"):
        if values.get(f"{family}.addresses") and values.get(f"{family}.method") in ("disabled", "ignore", "link-local"):
            del values[f"{family}.method"]
    return values


def removal(changed: list[SavedState]) -> tuple[list[list[str]], list[str]]:
    """Return the commands that delete Railyard's profiles and undo its additions, and those profiles' interfaces."""
    rows = check_output(*_NMCLI, "--terse", "--fields", "UUID,DEVICE,NAME", "connection", "show").splitlines()
    commands, own, by_uuid = [], [], {saved.subject: saved for saved in changed}
    for uuid, device, name in (row.split(":", 2) for row in rows):
        if name == f"railyard-{_interface_of(uuid)}":
            commands.append([*_NMCLI, "connection", "delete", uuid])
            own.append(name.partition("-")[2])
        elif saved := by_uuid.get(uuid):
            now = _as_state(_values(uuid, list(saved.values())))
            old = {key: value for key, value in _earlier(saved, now).items() if value != now[key]}
            arguments = _as_arguments(old)
            commands += [[*_NMCLI, "connection", "modify", uuid, *arguments]] if arguments else []
            commands += [[*_NMCLI, "device", "reapply", device]] if arguments and device else []
    return commands, own


class NetworkManager(Configuration):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._uuid = _profile(link)
        self.takes_over = self._uuid is None
        self._name = self._uuid or f"railyard-{link.interface}"
        old = _values(self._uuid, list(wanted_values(link, {})) or ["connection.id"]) if self._uuid else {}
        leased = live.addresses(link.interface) != live.addresses(link.interface, include_leased=False)
        self._stored_addresses = old.get(f"ipv{link.version}.addresses", "")
        wanted = wanted_values(link, old, leased) if self._uuid else {**_new_profile(link), **wanted_values(link, {})}
        self._new = {name: value for name, value in wanted.items() if _items(value) != _items(old.get(name, ""))}
        self._old = {name: old[name] for name in self._new if name in old}
        saved = SavedState("profile", self._name)
        self.edits = saved.save(_as_state(self._old), _as_state(self._new)) if self._uuid and self._new else []
        title = f"NetworkManager's profile of {link.interface}"
        self.diffs = [Edit(title, _lines(self._old), _lines(self._new)).diff] if self._new else []

    def activation_side_effect(self) -> str | None:
        lost = live.unowned(self.link, self._stored_addresses)
        return f"remove {lost[0]}" if lost else None

    def write(self, module: Any) -> None:
        super().write(module)
        if self._new:
            action = ("modify", self._name) if self._uuid else ("add",)
            check_output(*_NMCLI, "connection", *action, *_as_arguments(self._new))

    def undo(self, module: Any) -> None:
        if not self._uuid:
            run([*_NMCLI, "connection", "delete", self._name], 60)
        elif self._old:
            check_output(*_NMCLI, "connection", "modify", self._name, *_as_arguments(self._old))
        super().undo(module)

    def activate(self, reconfigure: bool) -> None:
        if reconfigure or self.takes_over:
            run([*_NMCLI, "connection", "up", self._name, "ifname", self.link.interface], 90)
        else:
            run([*_NMCLI, "device", "reapply", self.link.interface], 90)
