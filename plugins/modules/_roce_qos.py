#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _roce_qos
short_description: Set RoCE QoS now and at boot (private)
description:
  - Private to the collection. Use the role roce_qos.
author: The Railyard contributors
options:
  plan:
    description: The node's part of the role's plan.
    type: dict
    required: true
  may_change:
    description: Whether links may be dropped.
    type: bool
    required: true
  program:
    description: The boot program's files, which the action plugin adds.
    type: dict
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import BOOL, DICT, run_module

from ..module_utils._configure.roce_qos.plan import plan_qos


def main() -> None:
    run_module(plan_qos, plan=DICT, may_change=BOOL, program={**DICT, "no_log": True})


if __name__ == "__main__":
    main()
