"""Bring one link to what it should be through the node's network manager, or leave it as it was."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Any

from ..._common.commands import find_tool, run
from ..change import ProvisionError, check_output
from ..saved_state import SavedState
from . import live
from .link import Link
from .manager import Configuration
from .netplan import Netplan, definition_of
from .network_manager import NetworkManager, manages
from .networkd import Networkd, network_file

_SETTLE_S = {False: 10, True: 45}


def configuration_of(link: Link) -> Configuration:
    interface = link.parent or link.interface
    if os.path.isdir("/run/NetworkManager/devices") and manages(interface):
        return NetworkManager(link)
    if not run(["systemctl", "is-active", "systemd-networkd.service"]).ok:
        raise ProvisionError("neither systemd-networkd, netplan nor NetworkManager is in charge of it")
    path = network_file(interface)
    by_netplan = definition_of(path) if path else find_tool("netplan") and glob.glob("/etc/netplan/*.yaml")
    # netplan cannot describe a partition, and networkd reads its own files beside netplan's.
    return Netplan(link) if by_netplan and not link.parent else Networkd(link)


def _by_manager(configuration: Configuration, ways: list[bool]) -> list[live.Difference]:
    """What still differs after the manager has had its time."""
    for afresh in ways:
        configuration.activate(afresh)
        deadline = time.monotonic() + _SETTLE_S[afresh]
        # A manager takes a moment to start on it, and the state before that must not pass for the result.
        time.sleep(1)
        while (left := live.differences(configuration.link)) and time.monotonic() < deadline:
            time.sleep(0.5)
        if not left:
            break
    return left


def _by_ip(link: Link) -> list[live.Difference]:
    # Twice, since the rest shows only once the interface is there.
    for _turn in range(2):
        for difference in live.differences(link):
            check_output("ip", *difference.by_ip.split())
    return live.differences(link)


def apply(configuration: Configuration, module: Any, may_drop: bool) -> str | None:
    """Returns a warning, if there is one. Only if `may_drop` is the interface set up afresh."""
    link, before = configuration.link, live.addresses(configuration.link.interface)
    harm = configuration.why_not_activate()
    # Where only the kernel's state has drifted, the manager has nothing new to apply.
    ways = [] if harm or (before and not configuration.diffs) else [False, True] if may_drop else [False]
    record, state = SavedState("link", link.interface), live.state(link.interface)
    kept = record.keep(state, live.wanted_state(link))
    for edit in kept:
        edit.make(module)
    try:
        configuration.write(module)
        left = _by_manager(configuration, ways) if ways else _by_ip(link)
        if left and not live.has_no_cable(link.interface):
            raise ProvisionError(f"{'its network manager' if ways else 'the kernel'} did not {left[0].text}")
    except (ProvisionError, OSError) as error:
        configuration.undo(module)
        for afresh in ways:
            with contextlib.suppress(ProvisionError):
                configuration.activate(afresh)
                time.sleep(2)
        for address in set(before) - set(live.addresses(link.interface)):
            run(["ip", "address", "add", address, "dev", link.interface])
        for edit in kept:
            edit.undo(module)
        raise ProvisionError(f"{str(error).rstrip('.')}. Its earlier configuration is back in place") from None
    # The kernel lowers the MTU with the IPoIB mode.
    for edit in record.keep(state, {"mtu": live.state(link.interface)["mtu"]}) if not link.mtu else ():
        edit.make(module)
    if left:
        return f"{link.interface} has no carrier, and gets its settings once it has one."
    if harm and configuration.diffs:
        return (
            f"{link.interface} is set and stored, but its network manager was not told, since it would {harm}. "
            "Until that reloads or the node boots, a loss of carrier may undo the change."
        )
    return None
