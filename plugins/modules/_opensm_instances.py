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

from ansible_collections.railyard.fabric.plugins.module_utils._configure.opensm.plan import plan_instances

from ..module_utils._configure.entry_point import BOOL, DICT, STR, STR_LIST, run_module


def main() -> None:
    run_module(plan_instances, host=STR, masters=DICT, gone=STR_LIST, files=DICT, may_restart=BOOL)


if __name__ == "__main__":
    main()
