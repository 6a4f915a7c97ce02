"""Swap the running driver for the installed one, without a reboot."""

from __future__ import annotations

import os
import re

from ..._common.commands import run
from ..._observe.connection import connection_interfaces
from ..._observe.gpus import nvswitch_adapters
from .builds import outdated
from .connection import why_reload_cuts

# `systemctl restart` would unload nothing where the service has not been started yet.
COMMAND = ["/etc/init.d/openibd", "restart"]

_TIMEOUT_S = 600


def why_impossible(root: str = "") -> str | None:
    """openibd finds out that something holds the driver only when half of it is unloaded."""
    if not os.path.exists(root + COMMAND[0]):
        return "this stack has no openibd"
    for name in ("nvidia_peermem", "nv_peer_mem"):
        if os.path.isdir(f"{root}/sys/module/{name}"):
            return f"{name} holds the driver, so it takes a reboot"
    if nvswitch_adapters(f"{root}/sys"):
        return "the NVSwitches are managed through an adapter, so it takes a reboot"
    return why_reload_cuts(connection_interfaces())


def reload_driver() -> str | None:
    """What went wrong, if anything. openibd does not unload under a subnet manager, so the role's own makes way."""
    listing = run(["systemctl", "list-units", "--plain", "--no-legend", "--state=active", "railyard-opensm@*"])
    managers = re.findall(r"^railyard-opensm@\S+", listing.text, re.MULTILINE)
    if managers:
        run(["systemctl", "stop", *managers], _TIMEOUT_S)
    done = run(COMMAND, _TIMEOUT_S)
    if managers:
        run(["systemctl", "start", *managers], _TIMEOUT_S)
    return outdated() if done.ok else done.text or "it gave no reason"
