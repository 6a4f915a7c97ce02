#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _kubectl
short_description: Run kubectl for the controller (private)
description:
  - Private to the collection. Use the role device_plugins.
  - It runs in check mode too, in which the caller asks only for reads and dry runs.
author: The Railyard contributors
options:
  request:
    description: The kubeconfig's path, the arguments and the input, as compressed JSON in base64.
    type: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.packing import pack, unpack
from ..module_utils._delegate.kubectl import run_kubectl


def main() -> None:
    module = AnsibleModule({"request": {"type": "str", "required": True}}, supports_check_mode=True)
    output = run_kubectl(*unpack(module.params["request"]))
    # A list of a thousand Nodes has tens of megabytes.
    module.exit_json(succeeded=output.ok, text=pack(output.text))


if __name__ == "__main__":
    main()
