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
    description: The node's name in the inventory.
    type: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.memlock import read_limits

from ..module_utils._configure.entry_point import BOOL, INT, STR, STR_LIST, run_module


def main() -> None:
    run_module(
        read_limits, services=STR_LIST, nofile=INT, drop_in=STR, may_restart=BOOL, consent_variable=STR, host=STR
    )


if __name__ == "__main__":
    main()
