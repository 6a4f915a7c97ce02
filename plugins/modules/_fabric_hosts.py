#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _fabric_hosts
short_description: Put the fabric's names in /etc/hosts, and set the host name (private)
description:
  - Private to the collection. Use the role fabric_hosts.
author: The Railyard contributors
options:
  plan:
    description: The nodes that this run saw, and the names of those that it did not, as compressed JSON.
    type: str
    required: true
  hostname:
    description: The name that the node is to have and keep. If empty, it is left as it is.
    type: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import decode
from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._common.hosts_file import PATH, NodeNames, edit
from ..module_utils._common.managed_block import BlockError
from ..module_utils._common.packing import unpack
from ..module_utils._configure.apply import apply_changes, as_changes
from ..module_utils._configure.change import ChangeSet, ProvisionError
from ..module_utils._configure.fabric_hosts import set_name
from ..module_utils._configure.managed_files import Edit, text_of
from ..module_utils._observe.names import look_up


def _work_out(module: AnsibleModule) -> ChangeSet:
    plan = unpack(module.params["plan"])
    if (old := text_of(PATH)) is None:
        raise ProvisionError(f"There is no {PATH}. Make one with a line for localhost.")
    try:
        new = edit(
            old,
            [decode(NodeNames, node) for node in plan["nodes"]],
            set(plan["absent"]),
            lambda names: {name: lookup.addresses for name, lookup in look_up(names).items()},
        )
    except BlockError as error:
        raise ProvisionError(f"Cannot edit {PATH}: {error}") from None
    return ChangeSet(
        as_changes(module, [Edit(PATH, old, new)] if new != old else []) + set_name(module, module.params["hostname"])
    )


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {"plan": {"type": "str", "required": True, "no_log": True}, "hostname": {"type": "str", "required": True}},
        supports_check_mode=True,
    )
    apply_changes(module, lambda: _work_out(module))


if __name__ == "__main__":
    main()
