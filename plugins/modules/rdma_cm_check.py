#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rdma_cm_check
short_description: Prove that rdma_cm connects between nodes
version_added: 0.1.0
description:
  - Resolves the address and the route and connects, through librdmacm. It gives no source address, as most
    applications do not, except on rails that share a subnet.
  - A failure gives the event, its status, the cause and the fix.
  - With O(peers) it takes one task and needs nothing on the other side, whose kernel answers that nobody listens.
    With O(state) the play's hosts test each other on every rail, both ways, and are compared to find the one at fault.
  - NCCL does not use rdma_cm. For its path, use M(railyard.fabric.verbs_check).
author: The Railyard contributors
options:
  peers:
    description:
      - IP addresses on the rails to connect to. The node's own are passed over. Give this or O(state).
    type: list
    elements: str
extends_documentation_fragment:
  - railyard.fabric._check
  - railyard.fabric._check.check
  - railyard.fabric._check.paths
"""

EXAMPLES = r"""
- name: Prove rdma_cm to the parameter server's two rails
  railyard.fabric.rdma_cm_check:
    peers: [192.0.2.1, 203.0.113.1]

- name: Open listeners on every host
  railyard.fabric.rdma_cm_check:
    state: prepared
    networks: [192.0.2.0/24, 203.0.113.0/24]

- name: Connect on each rail, both ways
  railyard.fabric.rdma_cm_check:
    state: started

- name: Fail the hosts at fault
  railyard.fabric.rdma_cm_check:
    state: finished
"""

RETURN = r"""
status:
  description: V(passed), V(failed), or as in report.json why the check did not happen on this host.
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
