"""The OpenSM instances of the role opensm, one for each port GUID."""

from __future__ import annotations

import os
import re
from typing import Collection, Iterator, Mapping

from ..._common.commands import entries, read
from ..change import Change, ProvisionError
from ..managed_files import Edit
from ..saved_state import SavedState

CONFIGURATION_DIRECTORY = "/etc/opensm/railyard"
"""It has a directory for each GUID."""
STATE_DIRECTORY = "/var/cache/opensm/railyard-"
"""A prefix, which the GUID follows. The unit copies the configuration there when it starts."""
UNIT_FILE = "/etc/systemd/system/railyard-opensm@.service"

_PACKAGES_UNIT = "/etc/systemd/system/opensm.service"
_MASK = SavedState("mask", _PACKAGES_UNIT)


def unit(guid: str) -> str:
    return f"railyard-opensm@{guid}.service"


def enabled_guids() -> list[str]:
    wanted = " ".join(entries("/etc/systemd/system/multi-user.target.wants"))
    return re.findall(r"railyard-opensm@(0x[\da-f]+)\.service", wanted)


def running_guids(commands: str) -> list[str]:
    """Return the GUIDs of the role's instances among these command lines.

    An enabled instance may not be running, since another OpenSM may have its port.
    """
    return re.findall(rf"{STATE_DIRECTORY}(0x[\da-f]+)/opensm\.conf", commands)


def _is_masked() -> bool:
    return os.path.realpath(_PACKAGES_UNIT) == os.devnull


def mask() -> list[Change | Edit]:
    """Return the changes that mask the service of a preinstalled package.

    A package that the role installs is masked beforehand, and permanently.
    """
    if _is_masked():
        return []
    if os.path.lexists(_PACKAGES_UNIT):
        raise ProvisionError(f"{_PACKAGES_UNIT} is this site's own, and would run a second OpenSM. Remove it first.")
    masking = Change("mask opensm.service", lambda: os.symlink(os.devnull, _PACKAGES_UNIT))
    return [*_MASK.save({"masked": False}, {"masked": True}), masking]


def unmask() -> list[Change | Edit]:
    """Return the changes that remove a mask which `mask` added."""
    ours = _is_masked() and not _MASK.without_railyard({"masked": True})["masked"]
    unmasking = [Change("unmask opensm.service", lambda: os.unlink(_PACKAGES_UNIT), path=_PACKAGES_UNIT)]
    return (unmasking if ours else []) + _MASK.forget()


def needing_consent(
    masters: Mapping[str, int | None], running: Collection[str], files: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each instance whose start or restart would disrupt its subnet, and why.

    `masters` has the priority of each subnet's master.
    """
    priority = int(re.findall(r"^sm_priority (\d+)", files["opensm.conf"], re.MULTILINE)[0])
    for guid, master in masters.items():
        if guid in running:
            if not runs_with(guid, files):
                yield guid, "OpenSM still runs with its old configuration. No restart"
        elif master is not None and priority >= master:
            yield guid, f"at priority {priority}, OpenSM could take over from the master, which has {master}. No start"


def runs_with(guid: str, files: dict[str, str]) -> bool:
    """Return whether the instance was started with these files."""
    return all(read(f"{STATE_DIRECTORY}{guid}/{name}") == text for name, text in files.items())
