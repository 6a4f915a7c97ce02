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
    description: Whose package manager to ask.
    type: str
    required: true
  packages:
    description: The packages to look for.
    type: list
    elements: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import encode
from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.rdma_drivers.stack import observe_stack


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "os_family": {"type": "str", "required": True},
            "packages": {"type": "list", "elements": "str", "required": True},
        },
        supports_check_mode=True,
    )
    module.exit_json(changed=False, stack=encode(observe_stack(module.params["os_family"], module.params["packages"])))


if __name__ == "__main__":
    main()
