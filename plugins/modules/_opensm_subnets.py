#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _opensm_subnets
short_description: Choose the ports on which a node runs OpenSM (private)
description:
  - Private to the collection. Use the role opensm.
author: The Railyard contributors
options:
  host:
    description: The node's name in the inventory.
    type: str
    required: true
  devices:
    description: The devices, ports or interfaces of the rails. If empty, every InfiniBand port counts.
    type: list
    elements: str
    required: true
  ours:
    description: The command lines of the role's instances on the other chosen hosts.
    type: list
    elements: str
    required: true
"""

import glob
import os
import time
from typing import Iterator

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import find_tool, read, restrict_path_to_root_owned, run
from ..module_utils._configure.opensm.instances import STATE_DIRECTORY, enabled_guids, running_guids
from ..module_utils._configure.opensm.subnets import LocalPort, choose_ports, parse_ports, without_nvswitch_ports
from ..module_utils._observe.sysfs import read_ports
from ..module_utils._observe.work import command_lines

# OpenSM sweeps every 10 s.
_SWEEP_S = 12


def _other_instances() -> Iterator[str]:
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        command = read(path)
        if os.path.basename(command.partition("\0")[0]) == "opensm" and STATE_DIRECTORY not in command:
            yield path.split("/")[2]


def _on_rails(ports: list[LocalPort], devices: list[str]) -> list[LocalPort]:
    # A partition's interface, such as ib0.8001, may not be there yet.
    names = {*devices, *(name.partition(".")[0] for name in devices)}
    names |= {str(port) for port in read_ports() if names & set(port.interfaces)}
    return [port for port in ports if not devices or {port.device, str(port)} & names]


def _settled_ports(devices: list[str], running: list[str]) -> list[LocalPort]:
    """A port that has just come up looks unmanaged until its subnet manager's next sweep."""
    deadline = time.monotonic() + _SWEEP_S
    while True:
        ports = without_nvswitch_ports(parse_ports(run(["ibstat"], timeout_s=60).text))
        waiting = any(port.state == "Initializing" and port.guid not in running for port in _on_rails(ports, devices))
        if not waiting or time.monotonic() > deadline:
            return ports
        time.sleep(1)


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "host": {"type": "str", "required": True},
            "devices": {"type": "list", "elements": "str", "required": True},
            "ours": {"type": "list", "elements": "str", "required": True},
        },
        supports_check_mode=True,
    )
    host, devices, served = module.params["host"], module.params["devices"], enabled_guids()
    if other := next(_other_instances(), None):
        module.warn(
            f"{host} is left alone, since it runs an OpenSM that is not this role's (process {other}). To hand it "
            "over, stop and disable that service, reset the port's link with ibportstate, and run this again."
        )
        module.exit_json(changed=False, masters={})
    ours = running_guids(" ".join([command_lines(), *module.params["ours"]]))
    ports = _settled_ports(devices, ours)
    if not _on_rails(ports, devices):
        named = f" among {', '.join(devices)}" if devices else ""
        lack = f"no InfiniBand port{named}" if find_tool("ibstat") else "no ibstat, which comes with infiniband-diags"
        if not module.check_mode:
            module.fail_json(msg=f"{host} is in opensm_hosts, but has {lack}.")
        module.warn(f"{host} has {lack}. Unless the drivers bring that, a real run fails here.")
        module.exit_json(changed=False, masters={})
    present = [port.guid for port in ports]
    candidates = [port for port in ports if port in _on_rails([port], devices) or port.guid in served]
    choice = choose_ports(candidates, served, ours)
    for warning in choice.warnings:
        module.warn(f"On {host}, {warning}.")
    module.exit_json(
        changed=False,
        masters=choice.masters,
        gone=[guid for guid in served if guid not in present],
        installed=find_tool("opensm") is not None,
        package_manager="apt" if find_tool("apt-get") else "dnf",
    )


if __name__ == "__main__":
    main()
