#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _rdma_tools
short_description: Add tools to a working RDMA stack (private)
description:
  - Private to the collection. Use the role rdma_drivers.
author: The Railyard contributors
options:
  host:
    description: The node's name in the inventory.
    type: str
    required: true
  os_family:
    description: The OS family, which selects the package manager.
    type: str
    required: true
  packages:
    description: Each is installed if that upgrades and removes nothing, and is otherwise skipped with a warning.
    type: list
    elements: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import STR, STR_LIST, run_module

from ..module_utils._configure.rdma_drivers.tools import plan_tools


def main() -> None:
    run_module(plan_tools, host=STR, os_family=STR, packages=STR_LIST)


if __name__ == "__main__":
    main()
