#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _history
short_description: Read and write the directory that keeps history and reports (private)
description:
  - Private to the collection. It may change in any release.
author: The Railyard contributors
options:
  request:
    description: The directory, the operation and its arguments, as JSON.
    type: str
    required: true
"""

import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._delegate.history import serve


def main() -> None:
    module = AnsibleModule({"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    module.exit_json(changed=False, answer=json.dumps(serve(json.loads(module.params["request"]))))


if __name__ == "__main__":
    main()
