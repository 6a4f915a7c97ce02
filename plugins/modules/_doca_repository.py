#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _doca_repository
short_description: Test the DOCA repository and add it (private)
description:
  - Private to the collection. Use the role rdma_drivers.
author: The Railyard contributors
options:
  repository:
    description: The planned repository, with C(os_family), C(url), C(release), C(keys) and C(text).
    type: dict
    required: true
  state:
    description: With C(tried), nothing is written.
    type: str
    choices: [tried, present]
    default: present
  host:
    description: The node's name in the inventory.
    type: str
  installing:
    description: Whether DOCA is installed next, in which case a busy node is not changed.
    type: bool
    default: false
"""

from functools import partial

from ansible.module_utils.urls import open_url

from ..module_utils._configure.entry_point import DICT, run_module
from ..module_utils._configure.rdma_drivers.repository import plan_repository


def main() -> None:
    plan = partial(plan_repository, lambda url: open_url(url, timeout=60).read())
    state = {"type": "str", "choices": ["tried", "present"], "default": "present"}
    run_module(plan, repository=DICT, state=state, host={"type": "str"}, installing={"type": "bool", "default": False})


if __name__ == "__main__":
    main()
