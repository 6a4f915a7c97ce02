#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: verbs_check
short_description: Check that RDMA transfers succeed between nodes
version_added: 0.1.0
description:
  - Connects queue pairs as NCCL does, over TCP and with the GID, partition, service level and traffic class that NCCL
    would take from the job's settings.
  - On each rail and in both directions, it writes 64 bytes and 64 KiB of random data, has the peer confirm the
    content, and reads it back.
  - A failure reports the cause and the fix, on the host that the failures have in common.
author: The Railyard contributors
options:
  state:
    required: true
requirements:
  - pyverbs on the node, which the role rdma_drivers installs; or perftest, which does not verify the data
extends_documentation_fragment:
  - railyard.fabric._check
  - railyard.fabric._check.check
  - railyard.fabric._check.paths
"""

EXAMPLES = r"""
- name: Open listeners on every host
  railyard.fabric.verbs_check:
    state: prepared
    job_user: trainer
  become: true

- name: Transfer on each rail, in both directions
  railyard.fabric.verbs_check:
    state: started
  become: true

- name: Fail the hosts at fault
  railyard.fabric.verbs_check:
    state: finished
  become: true
"""

RETURN = r"""
status:
  description: V(passed), V(failed), or one of report.json's statuses for a check that did not run on this host.
  returned: with the verdict
  type: str
reason:
  description: What was tested, or why nothing was.
  returned: with the verdict
  type: str
findings:
  description: The findings that fail this host, each with its code, evidence and fix as in report.json.
  returned: with the verdict
  type: list
  elements: dict
"""
