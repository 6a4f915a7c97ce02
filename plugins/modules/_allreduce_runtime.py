#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _allreduce_runtime
short_description: Install torch or NCCL in a virtual environment (private)
description:
  - Private to the collection. Use the role allreduce_runtime.
author: The Railyard contributors
options:
  library:
    description: What the environment must have.
    type: str
    choices: [torch, nccl]
    required: true
  arguments:
    description: Those of C(pip install).
    type: list
    elements: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.allreduce_runtime import installation
from ..module_utils._configure.apply import apply_changes
from ..module_utils._configure.change import ChangeSet


def main() -> None:
    restrict_path_to_root_owned()
    options = {
        "library": {"type": "str", "choices": ["torch", "nccl"], "required": True},
        "arguments": {"type": "list", "elements": "str", "required": True},
    }
    module = AnsibleModule(options, supports_check_mode=True)
    apply_changes(module, lambda: ChangeSet(installation(module.params["library"], module.params["arguments"])))


if __name__ == "__main__":
    main()
