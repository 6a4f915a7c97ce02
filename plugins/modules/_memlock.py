#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _memlock
short_description: Read the limits of systemd services (private)
description:
  - Private to the collection. Use the role memlock.
author: The Railyard contributors
options:
  services:
    description: The services to look for.
    type: list
    elements: str
    required: true
  nofile:
    description: The limit on open files that they should have.
    type: int
    required: true
  drop_in:
    description: The name of the role's file in each service's drop-in directory.
    type: str
    required: true
  may_restart:
    description: Whether services may be restarted.
    type: bool
    required: true
  consent_variable:
    description: The variable that allows it.
    type: str
    required: true
  host:
    description: The inventory's name for this node.
    type: str
    required: true
"""

import os
import re

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import read, read_value, restrict_path_to_root_owned, run
from ..module_utils._observe.host import read_limit_lines
from ..module_utils._observe.work import disruption_blocker

_PROPERTIES = "--property=Id,LoadState,MainPID,LimitNOFILE,NeedDaemonReload"


def _size(text: str) -> float:
    return float(text) if text.isdigit() else float("inf")


def _old_limits(pid: str, nofile: int) -> str | None:
    limits = read(f"/proc/{pid}/limits")
    locked = re.search(r"Max locked memory +(\S+)", limits)
    files = re.search(r"Max open files +\S+ +(\S+)", limits)
    if not locked or not files or (locked[1] == "unlimited" and _size(files[1]) >= nofile):
        return None
    return f"locked memory {locked[1]}, open files {files[1]}"


def _other_login_limits(own_file: str) -> list[float]:
    lines = (line.text.split() for line in read_limit_lines() if os.path.basename(line.path) != own_file)
    return [_size(value) for domain, _kind, item, value in lines if domain in ("*", "root") and item == "nofile"]


def _units(module: AnsibleModule) -> list[dict[str, str]]:
    shown = run(["systemctl", "show", _PROPERTIES, "--", *module.params["services"]], timeout_s=60)
    if not shown.ok:
        module.fail_json(msg=f"systemctl cannot show the services: {shown.text}")
    units = (dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)) for text in shown.text.split("\n\n"))
    return [unit for unit in units if unit.get("LoadState") == "loaded"]


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "services": {"type": "list", "elements": "str", "required": True},
            "nofile": {"type": "int", "required": True},
            "drop_in": {"type": "str", "required": True},
            "may_restart": {"type": "bool", "required": True},
            "consent_variable": {"type": "str", "required": True},
            "host": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    nofile, most = module.params["nofile"], int(read_value("/proc/sys/fs/nr_open"))
    if not 1024 <= nofile <= most:
        module.fail_json(
            msg=f"memlock_nofile is {nofile}, and must be from 1024 to this kernel's fs.nr_open, {most}. "
            "A value that the kernel refuses can stop every login."
        )
    systemd = os.path.isdir("/run/systemd/system")
    units = _units(module) if systemd and module.params["services"] else []
    directories = {unit["Id"]: f"/etc/systemd/system/{unit['Id']}.d" for unit in units}
    stale = {unit["Id"]: old for unit in units if (old := _old_limits(unit["MainPID"], nofile))}
    consent = (module.params[name] for name in ("may_restart", "consent_variable", "host"))
    module.exit_json(
        changed=False,
        systemd=systemd,
        login_nofile=int(min(max([nofile, *_other_login_limits(module.params["drop_in"])]), most)),
        needs_reload=any(unit["NeedDaemonReload"] == "yes" for unit in units),
        installed=[
            {
                "unit": unit["Id"],
                "directory": directories[unit["Id"]],
                # A higher limit that someone else gave the service is not lowered.
                "set_nofile": _size(unit["LimitNOFILE"]) <= nofile
                or "LimitNOFILE" in read(f"{directories[unit['Id']]}/{module.params['drop_in']}"),
            }
            for unit in units
        ],
        stale=stale,
        why_pending=(disruption_blocker(*consent) or "") if stale else "",
    )


if __name__ == "__main__":
    main()
