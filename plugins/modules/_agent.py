#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

# This is a JSONARGS module: Ansible pipes it to Python as it is. One that used AnsibleModule would take twice as long
# on every node in every round, and could not run where no temporary directory can be written.

DOCUMENTATION = r"""
module: _agent
short_description: Send one request to the probe agent on a node (private)
description:
  - Private to the collection. It may change in any release.
author: The Railyard contributors
options:
  request:
    description: The request and the program that delivers it, as compressed JSON.
    type: str
    required: true
"""

import sys

# A piped script imports from the working directory first, which under sudo belongs to another user.
sys.path[:] = filter(None, sys.path)

import base64
import json
import zlib

_ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""


def main() -> None:
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit(sys.executable + " is older than Python 3.8. Set ansible_python_interpreter to a newer one.")
    message = json.loads(zlib.decompress(base64.b64decode(json.loads(_ARGUMENTS)["request"])))
    exec(message["sources"]["_common.loader"] + "load(message)", {"message": message})


if __name__ == "__main__":
    main()
