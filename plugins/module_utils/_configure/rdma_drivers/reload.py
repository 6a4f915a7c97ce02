"""Replace the running driver with the installed one, without a reboot."""

from __future__ import annotations

import os
import re

from ..._common.commands import run
from ..._observe.connection import connection_interfaces
from ..._observe.gpus import nvswitch_adapters
from .builds import driver_mismatch
from .connection import connection_blocker

# `systemctl restart` would unload nothing where the service has not been started yet.
COMMAND = ["/etc/init.d/openibd", "restart"]

_TIMEOUT_S = 600


def reload_blocker(root: str = "") -> str | None:
    """Return why the driver cannot be reloaded, or None.

    openibd itself finds out that the driver is in use only after it has unloaded half of it.
    """
    if not os.path.exists(root + COMMAND[0]):
        return "this stack has no openibd"
    for name in ("nvidia_peermem", "nv_peer_mem"):
        if os.path.isdir(f"{root}/sys/module/{name}"):
            return f"{name} holds the driver, so a reboot is needed"
    if nvswitch_adapters(f"{root}/sys"):
        return "the NVSwitches are managed through an HCA, so a reboot is needed"
    return connection_blocker(connection_interfaces())


def reload_driver() -> str | None:
    """Reload the driver, and return the error if that fails.

    openibd does not unload it under a subnet manager, so the role's own instances are stopped meanwhile.
    """
    listing = run(["systemctl", "list-units", "--plain", "--no-legend", "--state=active", "railyard-opensm@*"])
    managers = re.findall(r"^railyard-opensm@\S+", listing.text, re.MULTILINE)
    if managers:
        run(["systemctl", "stop", *managers], _TIMEOUT_S)
    output = run(COMMAND, _TIMEOUT_S)
    if managers:
        run(["systemctl", "start", *managers], _TIMEOUT_S)
    return driver_mismatch() if output.ok else output.text or "it gave no reason"
