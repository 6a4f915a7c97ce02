#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _health_check
short_description: Install the programs for Slurm's HealthCheckProgram and Prolog (private)
description:
  - Private to the collection. Use the role health_check.
author: The Railyard contributors
options:
  plan:
    description: The node's part of the role's plan.
    type: dict
    required: true
  resume:
    description: Whether the health check resumes the node that it drained.
    type: bool
    required: true
  slurm_bin:
    description: The directory of Slurm's commands, or nothing if they are on PATH.
    type: str
    required: true
  program:
    description: The program's files, which the action plugin adds.
    type: dict
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import BOOL, DICT, STR, run_module

from ..module_utils._configure.health_check.plan import plan_health_check


def main() -> None:
    run_module(plan_health_check, plan=DICT, resume=BOOL, slurm_bin=STR, program={**DICT, "no_log": True})


if __name__ == "__main__":
    main()
