#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _gpudirect
short_description: Set up GPUDirect RDMA and the fabric manager now and at boot (private)
description:
  - Private to the collection. Use the role gpudirect.
author: The Railyard contributors
options:
  plan:
    description: The node's part of the role's plan.
    type: dict
    required: true
  program:
    description: The boot program's files, which the action plugin adds.
    type: dict
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import decode
from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.apply import apply_changes
from ..module_utils._configure.change import Machine
from ..module_utils._configure.gpudirect.plan import Request, work_out
from ..module_utils._observe.work import disruption_blocker


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {"plan": {"type": "dict", "required": True}, "program": {"type": "dict", "required": True, "no_log": True}},
        supports_check_mode=True,
    )
    request = decode(Request, {**module.params["plan"], "program": module.params["program"]})

    def why_wait(consent: bool) -> str | None:
        return disruption_blocker(consent, "gpudirect_change_on", request.host)

    apply_changes(module, lambda: work_out(Machine(module=module), request, why_wait))


if __name__ == "__main__":
    main()
