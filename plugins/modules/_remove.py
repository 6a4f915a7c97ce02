#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _remove
short_description: Remove what provisioning wrote on a node (private)
description:
  - Private to the collection. Use the role remove.
author: The Railyard contributors
options:
  parts:
    description: The tags of provisioning whose work is removed.
    type: list
    elements: str
    required: true
  consent:
    description: Whether links may be dropped and OpenSM stopped.
    type: bool
    required: true
  host:
    description: The inventory's name for this node.
    type: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.apply import apply_changes
from ..module_utils._configure.remove.parts import Request, work_out


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "parts": {"type": "list", "elements": "str", "required": True},
            "consent": {"type": "bool", "required": True},
            "host": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    apply_changes(module, lambda: work_out(Request(module, **module.params)))


if __name__ == "__main__":
    main()
