#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _gpudirect
short_description: Set up GPUDirect RDMA and the fabric manager now and at boot (private)
description:
  - Private to the collection. Use the role gpudirect.
author: The Railyard contributors
options:
  plan:
    description: The node's part of the role's plan.
    type: dict
    required: true
  program:
    description: The boot program's files, which the action plugin adds.
    type: dict
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import DICT, run_module

from ..module_utils._configure.gpudirect.plan import plan_gpudirect


def main() -> None:
    run_module(plan_gpudirect, plan=DICT, program={**DICT, "no_log": True})


if __name__ == "__main__":
    main()
