#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _scheduler
short_description: Talk to Slurm or Kubernetes for the controller (private)
description:
  - Private to the collection. Use the role validate with C(fabric_scheduler).
  - It runs in check mode too, in which the caller only reads.
author: The Railyard contributors
options:
  request:
    description: The way to the scheduler, and the nodes to take out or put back, as JSON.
    type: str
    required: true
"""

import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import decode, encode
from ..module_utils._delegate.scheduler.serve import serve
from ..module_utils._model.scheduler import SchedulerRequest


def main() -> None:
    module = AnsibleModule({"request": {"type": "str", "required": True}}, supports_check_mode=True)
    answer = serve(decode(SchedulerRequest, json.loads(module.params["request"])))
    module.exit_json(answer=json.dumps(answer, default=encode))


if __name__ == "__main__":
    main()
