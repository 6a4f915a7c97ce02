#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _job_env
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

from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.apply import apply_changes
from ..module_utils._configure.change import ChangeSet
from ..module_utils._configure.job_env import write_profile


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule({"plan": {"type": "dict", "required": True}}, supports_check_mode=True)
    apply_changes(module, lambda: ChangeSet(write_profile(module, **module.params["plan"])))


if __name__ == "__main__":
    main()
