#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _roce_qos
short_description: Set RoCE QoS now and at boot (private)
description:
  - Private to the collection. Use the role roce_qos.
author: The Railyard contributors
options:
  plan:
    description: The node's part of the role's plan.
    type: dict
    required: true
  consent:
    description: Whether links may be dropped.
    type: bool
    required: true
  program:
    description: The boot program's files, which the action plugin adds.
    type: dict
    required: true
"""

from dataclasses import replace

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import decode
from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.apply import apply_changes
from ..module_utils._configure.change import Machine
from ..module_utils._configure.roce_qos.plan import Request, work_out
from ..module_utils._observe.connection import connection_interfaces, ssh_addresses
from ..module_utils._observe.work import disruption_blocker


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "plan": {"type": "dict", "required": True},
            "consent": {"type": "bool", "required": True},
            "program": {"type": "dict", "required": True, "no_log": True},
        },
        supports_check_mode=True,
    )
    planned = decode(Request, {**module.params["plan"], "program": module.params["program"]})
    request = replace(planned, connection=tuple(connection_interfaces()) if ssh_addresses() else planned.connection)

    def why_wait() -> str | None:
        return disruption_blocker(module.params["consent"], "roce_qos_change_on", request.host, drops_links=True)

    apply_changes(module, lambda: work_out(Machine(module=module), request, why_wait))


if __name__ == "__main__":
    main()
