"""The changes that configure, enable and start the role's OpenSM instances."""

from __future__ import annotations

import re
import time
from typing import Any

from ..._common.commands import find_tool, run
from ..._observe.work import disruption_blocker
from ..change import Change, ChangeSet, Machine, ProvisionError
from ..managed_files import edits_for
from .instances import CONFIGURATION_DIRECTORY, enabled_guids, mask, needing_consent, runs_with, unit
from .subnets import parse_ports

_FIRST_SWEEP_S = 120


def _is_running(guid: str) -> bool:
    return run(["systemctl", "is-active", unit(guid)]).ok


def _refuse_unknown_options(configuration: str) -> None:
    """Fail if the configuration has a misspelt option, which OpenSM itself would ignore."""
    listing = run(["opensm", "--config", "/dev/null", "--create-config", "/dev/stdout"]).text
    known = set(re.findall(r"^#? ?(\w+) \S", listing, re.MULTILINE))
    given = re.findall(r"^\w+", configuration, re.MULTILINE)
    if "sm_priority" in known and (unknown := [name for name in given if name not in known]):
        raise ProvisionError(f"opensm_options has {', '.join(unknown)}, which this OpenSM does not know.")


def _wait_for_subnets(guids: list[str]) -> None:
    deadline = time.monotonic() + _FIRST_SWEEP_S
    while True:
        time.sleep(2)
        ports = [port for port in parse_ports(run(["ibstat"], 60).text) if port.guid in guids]
        failing = [port for port in ports if port.state not in ("Active", "Down") or not _is_running(port.guid)]
        if not failing:
            return
        if time.monotonic() > deadline:
            port = failing[0]
            raise ProvisionError(
                f"OpenSM has not brought up the subnet of {port} in {_FIRST_SWEEP_S} s. See `systemctl status "
                f"{unit(port.guid)}` and /var/log/opensm.{port.guid}.log."
            )


def plan_instances(
    _module: Any, host: str, masters: dict[str, int | None], gone: list[str], files: dict[str, str], may_restart: bool
) -> ChangeSet:
    """Return the changes for the instances that may be started or restarted now.

    The other instances keep their old files too. Otherwise a crash or a boot would apply them without consent.
    """
    if installed := find_tool("opensm"):
        _refuse_unknown_options(files["opensm.conf"])
    running = [guid for guid in masters if _is_running(guid)]
    disruptive = dict(needing_consent(masters, running, files))
    blocker = disruption_blocker(may_restart, "opensm_restart_on", host) if disruptive else None
    pending = disruptive if blocker else {}
    guids = [guid for guid in masters if guid not in pending]
    wanted = {f"{CONFIGURATION_DIRECTORY}/{guid}/{name}": text for guid in guids for name, text in files.items()}
    changes = (mask() if installed else []) + edits_for({**wanted}, 0o600)
    steps = (
        (["disable", "--now"], gone),
        (["enable"], [guid for guid in guids if guid not in enabled_guids()]),
        (["restart"], [guid for guid in guids if guid not in running or not runs_with(guid, files)]),
    )
    if commands := [[*arguments, *map(unit, chosen)] for arguments, chosen in steps if chosen]:
        changes += [Machine(run=run).call("systemctl", *command) for command in (["daemon-reload"], *commands)]
        changes.append(Change("wait for the subnets", lambda: _wait_for_subnets(guids)))
    return ChangeSet(changes, [f"Pending on {host}: {text}: {blocker}." for text in dict.fromkeys(pending.values())])
