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
    description: The devices, ports or interfaces of the rails. If empty, every InfiniBand port is considered.
    type: list
    elements: str
    required: true
  ours:
    description: The command lines of the role's instances on the other chosen hosts.
    type: list
    elements: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import STR, STR_LIST, run_module

from ..module_utils._configure.opensm.discovery import discover_subnets


def main() -> None:
    run_module(discover_subnets, host=STR, devices=STR_LIST, ours=STR_LIST)


if __name__ == "__main__":
    main()
