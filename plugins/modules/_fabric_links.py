#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _fabric_links
short_description: Configure the rails' interfaces through the node's network manager (private)
description:
  - Private to the collection. Use the role fabric_links.
author: The Railyard contributors
options:
  plan:
    description: JSON with the node's links, and the number of neighbours that it has on them.
    type: json
    required: true
  may_change:
    description: Whether an interface that is in use may lose its link or an address.
    type: bool
    required: true
  host:
    description: The node's name in the inventory.
    type: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import BOOL, STR, run_module

from ..module_utils._configure.fabric_links.plan import plan_links


def main() -> None:
    run_module(plan_links, plan={"type": "json", "required": True}, may_change=BOOL, host=STR)


if __name__ == "__main__":
    main()
