#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _rdma_tools
short_description: Add tools beside a working RDMA stack (private)
description:
  - Private to the collection. Use the role rdma_drivers.
author: The Railyard contributors
options:
  host:
    description: The node's name in the inventory.
    type: str
    required: true
  os_family:
    description: Whose package manager to use.
    type: str
    required: true
  packages:
    description: Each is installed if that upgrades and removes nothing, and otherwise gets a warning.
    type: list
    elements: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.rdma_drivers.tools import add_tools


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "host": {"type": "str", "required": True},
            "os_family": {"type": "str", "required": True},
            "packages": {"type": "list", "elements": "str", "required": True},
        },
        supports_check_mode=True,
    )
    added = []
    for package, why in add_tools(module.params["os_family"], module.params["packages"], module.check_mode).items():
        if why:
            module.warn(f"On {module.params['host']}, RDMA works, and {package} is not installed: {why}.")
        else:
            added.append(f"install {package}")
    module.exit_json(changed=bool(added), diff={"prepared": "\n".join(added)})


if __name__ == "__main__":
    main()
