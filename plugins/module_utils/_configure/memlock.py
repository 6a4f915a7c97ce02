"""Read the limits of logins and systemd services, from which the role memlock writes its files."""

from __future__ import annotations

import os
import re
from typing import Any

from .._common.commands import read, read_value
from .._observe.host import read_limit_lines
from .._observe.limits import limits_of
from .._observe.work import disruption_blocker
from .change import ChangeSet, Machine, ProvisionError, check_output

_PROPERTIES = "--property=Id,LoadState,MainPID,LimitNOFILE,NeedDaemonReload"


def _parse_limit(text: str) -> float:
    return float(text) if text.isdigit() else float("inf")


def _stale_limits(pid: str, nofile: int) -> str | None:
    """Describe the process's limits if they are lower than wanted."""
    limits = limits_of(pid)
    if limits.keys() != {"memlock", "nofile"}:
        return None
    locked, files = limits["memlock"].soft, limits["nofile"].hard
    if locked is None and (files is None or files >= nofile):
        return None
    return f"locked memory {locked}, open files {files}".replace("None", "unlimited")


def _site_login_limits(own_file: str) -> list[float]:
    lines = (line.text.split() for line in read_limit_lines() if os.path.basename(line.path) != own_file)
    return [_parse_limit(value) for domain, _kind, item, value in lines if domain in ("*", "root") and item == "nofile"]


def _installed_units(services: list[str]) -> list[dict[str, str]]:
    output = check_output("systemctl", "show", _PROPERTIES, "--", *services)
    units = (dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)) for text in output.split("\n\n"))
    return [unit for unit in units if unit.get("LoadState") == "loaded"]


def _drop_in_settings(unit: dict[str, str], nofile: int, drop_in: str) -> dict[str, Any]:
    directory = f"/etc/systemd/system/{unit['Id']}.d"
    # A higher limit that the site gave the service is not lowered.
    set_nofile = _parse_limit(unit["LimitNOFILE"]) <= nofile or "LimitNOFILE" in read(f"{directory}/{drop_in}")
    return {"unit": unit["Id"], "directory": directory, "set_nofile": set_nofile}


def read_limits(
    _module: Any, *, services: list[str], nofile: int, drop_in: str, may_restart: bool, consent_variable: str, host: str
) -> ChangeSet:
    """Return no changes, and as the result what the role's tasks and templates need to know."""
    max_nofile = int(read_value("/proc/sys/fs/nr_open"))
    if not 1024 <= nofile <= max_nofile:
        raise ProvisionError(
            f"memlock_nofile is {nofile}, and must be between 1024 and this kernel's fs.nr_open, {max_nofile}. "
            "A value that the kernel rejects can block every login."
        )
    systemd = Machine().has_systemd
    units = _installed_units(services) if systemd and services else []
    stale = {unit["Id"]: limits for unit in units if (limits := _stale_limits(unit["MainPID"], nofile))}
    result = {
        "systemd": systemd,
        "login_nofile": int(min(max([nofile, *_site_login_limits(drop_in)]), max_nofile)),
        "needs_reload": any(unit["NeedDaemonReload"] == "yes" for unit in units),
        "installed": [_drop_in_settings(unit, nofile, drop_in) for unit in units],
        "stale": stale,
        "restart_blocker": (disruption_blocker(may_restart, consent_variable, host) or "") if stale else "",
    }
    return ChangeSet(result=result)
