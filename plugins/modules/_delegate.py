#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _delegate
short_description: Reach the history, the scheduler or kubectl on another host (private)
description:
  - Private to the collection. It may change in any release.
  - It runs in check mode too, in which the caller asks only for reads and dry runs.
author: The Railyard contributors
options:
  request:
    description: The service's name and the request for it, as compressed JSON in base64.
    type: str
    required: true
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.packing import pack, unpack
from ..module_utils._delegate.services import SERVICES


def main() -> None:
    module = AnsibleModule({"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    service, request = unpack(module.params["request"])
    module.exit_json(response=pack(SERVICES[service](request)))


if __name__ == "__main__":
    main()
