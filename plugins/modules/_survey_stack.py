#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _survey_stack
short_description: Read a node's system and RDMA software (private)
description:
  - Private to the collection. Use the role rdma_drivers. The action of the same name gives these options.
author: The Railyard contributors
options:
  os_family:
    description: The OS family, which selects the package manager.
    type: str
    required: true
  packages:
    description: The packages to look for.
    type: list
    elements: str
    required: true
"""

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import STR, STR_LIST, run_module

from ..module_utils._common.codec import encode
from ..module_utils._configure.change import ChangeSet
from ..module_utils._configure.rdma_drivers.stack import observe_stack


def _survey(_module: object, os_family: str, packages: list[str]) -> ChangeSet:
    return ChangeSet(result={"stack": encode(observe_stack(os_family, packages))})


def main() -> None:
    run_module(_survey, os_family=STR, packages=STR_LIST)


if __name__ == "__main__":
    main()
