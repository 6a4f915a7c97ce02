#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _profile
short_description: Write a node's job profile (private)
description:
  - Private to the collection. Use the role job_env.
author: The Railyard contributors
options:
  plan:
    description: The variables for C(nccl_conf), and the C(exports).
    type: dict
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._observe.commands import keep_to_roots_tools
from ..module_utils._profile import write_profile
from ..module_utils._tune.change import Work
from ..module_utils._tune.result import carry_out


def main() -> None:
    keep_to_roots_tools()
    module = AnsibleModule({"plan": {"type": "dict", "required": True}}, supports_check_mode=True)
    carry_out(module, lambda: Work(write_profile(module, **module.params["plan"])))


if __name__ == "__main__":
    main()
