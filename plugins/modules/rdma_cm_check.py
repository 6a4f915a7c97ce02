#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rdma_cm_check
short_description: Check that rdma_cm connects between nodes
version_added: 0.1.0
description:
  - Resolves the address and the route and connects, through librdmacm. Like most applications, it sets no
    source address, except on rails that share a subnet.
  - A failure reports the event, its status, the cause and the fix.
  - With O(peers) it takes one task and needs nothing on the peer, whose kernel replies that there is no listener.
    With O(state) the play's hosts test each other on every rail in both directions, and the results are compared
    to find the host at fault.
  - NCCL does not use rdma_cm. For its path, use M(railyard.fabric.verbs_check).
author: The Railyard contributors
options:
  peers:
    description:
      - IP addresses on the rails to connect to. The node's own addresses are skipped. Give this or O(state).
    type: list
    elements: str
extends_documentation_fragment:
  - railyard.fabric._check
  - railyard.fabric._check.check
  - railyard.fabric._check.paths
"""

EXAMPLES = r"""
- name: Check rdma_cm to the parameter server's two rails
  railyard.fabric.rdma_cm_check:
    peers: [192.0.2.1, 203.0.113.1]

- name: Open listeners on every host
  railyard.fabric.rdma_cm_check:
    state: prepared
    networks: [192.0.2.0/24, 203.0.113.0/24]

- name: Connect on each rail, in both directions
  railyard.fabric.rdma_cm_check:
    state: started

- name: Fail the hosts at fault
  railyard.fabric.rdma_cm_check:
    state: finished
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
