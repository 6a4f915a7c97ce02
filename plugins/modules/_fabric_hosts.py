#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _fabric_hosts
short_description: Put the fabric's names in /etc/hosts, and set the host name (private)
description:
  - Private to the collection. Use the role fabric_hosts.
author: The Railyard contributors
options:
  plan:
    description: The nodes that this run saw, and the names of those that it did not, as compressed JSON.
    type: str
    required: true
  hostname:
    description: The host name to set permanently. If empty, the host name is not changed.
    type: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import STR, run_module

from ..module_utils._configure.fabric_hosts import plan_names


def main() -> None:
    run_module(plan_names, plan={**STR, "no_log": True}, hostname=STR)


if __name__ == "__main__":
    main()
