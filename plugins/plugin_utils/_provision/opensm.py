"""OpenSM's configuration on one of the chosen hosts."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from ...module_utils._configure.managed_files import header
from .._common.errors import SettingsError
from .._config.rails import Rail
from .._config.values import parse_list

# 15 stays free for a subnet manager that must take over.
_FIRST_PRIORITY = 14
_DEFAULT_PKEY = 0x7FFF
_MTU_CODES = {2048: 4, 4096: 5}
_PARTITION_KEYS = ("pkey", "members", "mtu")
_OWN_OPTIONS = ("guid", "sm_priority", "daemon", "log_file", "dump_files_dir", "partition_config_file")


def chosen_hosts(given: Any, inventory: Collection[str], visited: Collection[str]) -> list[str]:
    """Parse opensm_hosts. Each must be a host that provisioning visits."""
    hosts = list(dict.fromkeys(map(str, parse_list("opensm_hosts", given or []))))
    if unknown := [host for host in hosts if host not in inventory]:
        raise SettingsError(f"opensm_hosts has {', '.join(unknown)}, which is not in the inventory.")
    if outside := [host for host in hosts if host not in visited]:
        raise SettingsError(
            f"opensm_hosts has {', '.join(outside)}, which provisioning does not visit. Add each to the group of "
            "fabric nodes (fabric_group), or choose hosts of that group."
        )
    if len(hosts) > _FIRST_PRIORITY:
        raise SettingsError(
            f"opensm_hosts has {len(hosts)} hosts, but there are priorities for only {_FIRST_PRIORITY}."
        )
    return hosts


def _number(name: str, value: Any, bits: int) -> int:
    """Parse a hexadecimal number. YAML has already turned an unquoted 0x8001 into an integer."""
    number = int(value, 16) if isinstance(value, str) and re.fullmatch(r"0x[\da-fA-F]+", value) else value
    if isinstance(number, bool) or not isinstance(number, int) or not 0 < number < 1 << bits:
        raise SettingsError(f"In opensm_partitions, {value!r} is not a {name}: {bits} bits, written with 0x.")
    return number


def _partition(entry: Any) -> tuple[int, str]:
    if not isinstance(entry, dict) or "pkey" not in entry or set(entry) - set(_PARTITION_KEYS):
        raise SettingsError(
            f"An item of opensm_partitions must have pkey and may have members and mtu, unlike {entry!r}."
        )
    pkey = _number("partition key", entry["pkey"], 16) & _DEFAULT_PKEY
    if not pkey:
        raise SettingsError("In opensm_partitions, 0x8000 is not a partition key: its low 15 bits are 0.")
    mtu = str(entry.get("mtu", 2048))
    if mtu not in map(str, _MTU_CODES):
        raise SettingsError(f"In opensm_partitions, mtu must be 2048 or 4096, not {mtu}.")
    members = ["ALL=full"]
    if "members" in entry:
        given = entry["members"] if isinstance(entry["members"], list) else [entry["members"]]
        members = [f"0x{_number('port GUID', guid, 64):016x}=full" for guid in given]
        # Every port must reach the subnet manager in the default partition.
        members = ["ALL=limited", "SELF=full", *members] if pkey == _DEFAULT_PKEY else members
    name = "Default" if pkey == _DEFAULT_PKEY else f"p{pkey:04x}"
    # One member to a line, since OpenSM limits the length of a line.
    return pkey, f"{name}=0x{pkey:04x}, ipoib, mtu={_MTU_CODES[int(mtu)]} : " + ",\n    ".join(members) + " ;"


def _partitions(entries: Sequence[Any]) -> list[str]:
    rules: dict[int, str] = {}
    for pkey, rule in map(_partition, entries):
        if pkey in rules:
            raise SettingsError(f"opensm_partitions has the key 0x{pkey:04x} twice; its top bit does not count.")
        rules[pkey] = rule
    # With no rule for it, OpenSM would make every port a limited member of the default partition.
    return list((dict([_partition({"pkey": _DEFAULT_PKEY})]) | rules).values())


def _option(name: str, value: Any) -> str:
    if name in _OWN_OPTIONS:
        raise SettingsError(f"opensm_options cannot set {name}, which the role sets itself.")
    text = str(value).upper() if isinstance(value, bool) else str(value)
    if not isinstance(value, (str, int)) or not re.fullmatch(r"\w+", str(name)) or not re.fullmatch(r"\S.*", text):
        raise SettingsError(f"In opensm_options, {name!r} must be an option's name with a value of one line.")
    return f"{name} {text}"


def configuration(position: int, partitions: Sequence[Any], options: dict[str, Any]) -> dict[str, str]:
    """Return the text of each file, for the host at that position in opensm_hosts."""
    settings = [_option(name, value) for name, value in ({"log_max_size": 1024} | options).items()]
    files = {
        "opensm.conf": [f"sm_priority {_FIRST_PRIORITY - position}", *settings],
        "partitions.conf": _partitions(partitions),
    }
    return {name: header("opensm") + "\n".join([*lines, ""]) for name, lines in files.items()}


def rail_devices(rails: Sequence[Rail]) -> list[str]:
    """Return the rails' devices, or none unless every rail names its own."""
    return [name for rail in rails for name in rail.devices] if all(rail.devices for rail in rails) else []
