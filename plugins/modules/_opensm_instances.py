#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _opensm_instances
short_description: Configure, enable, start and restart OpenSM's instances (private)
description:
  - Private to the collection. Use the role opensm.
author: The Railyard contributors
options:
  host:
    description: The node's name in the inventory.
    type: str
    required: true
  masters:
    description: The ports whose instance may run, each with the priority of its subnet's master, or null.
    type: dict
    required: true
  gone:
    description: Ports that have an instance and are no longer in the node.
    type: list
    elements: str
    required: true
  files:
    description: The text of each configuration file.
    type: dict
    required: true
  may_restart:
    description: Consent to restart an instance that runs with other files, or to start one that could become master.
    type: bool
    required: true
"""

import re
import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import find_tool, restrict_path_to_root_owned, run
from ..module_utils._configure.apply import apply_changes, as_changes
from ..module_utils._configure.change import Change, ChangeSet, Machine, ProvisionError
from ..module_utils._configure.managed_files import edits_for
from ..module_utils._configure.opensm.instances import (
    CONFIGURATION_DIRECTORY,
    enabled_guids,
    mask,
    needing_consent,
    runs_with,
    unit,
)
from ..module_utils._configure.opensm.subnets import parse_ports
from ..module_utils._observe.work import disruption_blocker

_FIRST_SWEEP_S = 120


def _is_running(guid: str) -> bool:
    return run(["systemctl", "is-active", unit(guid)]).ok


def _refuse_unknown_options(module: AnsibleModule) -> None:
    """OpenSM itself passes over a misspelt option."""
    listing = run(["opensm", "--config", "/dev/null", "--create-config", "/dev/stdout"]).text
    known = set(re.findall(r"^#? ?(\w+) \S", listing, re.MULTILINE))
    given = re.findall(r"^\w+", module.params["files"]["opensm.conf"], re.MULTILINE)
    if "sm_priority" in known and (unknown := [name for name in given if name not in known]):
        module.fail_json(msg=f"opensm_options has {', '.join(unknown)}, which this OpenSM does not know.")


def _allowed(module: AnsibleModule, running: list[str]) -> list[str]:
    """The other instances keep their files too, or a crash or a boot would do what had no consent."""
    host, masters = module.params["host"], module.params["masters"]
    held = dict(needing_consent(masters, running, module.params["files"]))
    if not held or not (why := disruption_blocker(module.params["may_restart"], "opensm_restart_on", host)):
        return list(masters)
    for text in dict.fromkeys(held.values()):
        module.warn(f"Pending on {host}: {text}: {why}.")
    return [guid for guid in masters if guid not in held]


def _commands(module: AnsibleModule, guids: list[str], running: list[str]) -> list[list[str]]:
    steps = (
        (["disable", "--now"], module.params["gone"]),
        (["enable"], [guid for guid in guids if guid not in enabled_guids()]),
        (["restart"], [guid for guid in guids if guid not in running or not runs_with(guid, module.params["files"])]),
    )
    return [["systemctl", *words, *map(unit, chosen)] for words, chosen in steps if chosen]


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


def _work_out(module: AnsibleModule) -> ChangeSet:
    running = [guid for guid in module.params["masters"] if _is_running(guid)]
    guids, files = _allowed(module, running), module.params["files"]
    edits = edits_for(
        {f"{CONFIGURATION_DIRECTORY}/{guid}/{name}": files[name] for guid in guids for name in files}, 0o600
    )
    changes = (mask(module) if find_tool("opensm") else []) + as_changes(module, edits)
    if commands := _commands(module, guids, running):
        changes += [Machine(run=run).call(*command) for command in (["systemctl", "daemon-reload"], *commands)]
        changes.append(Change("wait for the subnets", lambda: _wait_for_subnets(guids)))
    return ChangeSet(changes)


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "host": {"type": "str", "required": True},
            "masters": {"type": "dict", "required": True},
            "gone": {"type": "list", "elements": "str", "required": True},
            "files": {"type": "dict", "required": True},
            "may_restart": {"type": "bool", "required": True},
        },
        supports_check_mode=True,
    )
    if find_tool("opensm"):
        _refuse_unknown_options(module)
    apply_changes(module, lambda: _work_out(module))


if __name__ == "__main__":
    main()
