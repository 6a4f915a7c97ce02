#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: allreduce_check
short_description: Check that an all-reduce returns correct values
version_added: 0.1.0
description:
  - Runs an all-reduce with Gloo on every host that has torch and with NCCL on every GPU, and checks each value.
  - Where the job has no torch with CUDA, the NCCL ranks call libnccl directly.
  - It also times a sweep of message sizes, and fails below C(fabric_min_busbw_gbytes_s).
  - The ranks start detached and have a hard deadline. It needs no MPI and no ssh between nodes.
  - A host with a fault that blocks the all-reduce fails with that fault, and the others run without it.
author: The Railyard contributors
options:
  state:
    required: true
  load:
    description:
      - V(idle) skips hosts that run another Slurm job or a GPU process, V(all) includes them, and V(none) runs
        nothing. Defaults to C(fabric_load).
    type: str
  startup_timeout:
    description:
      - Seconds for the ranks to load torch or libnccl and rendezvous, on top of the time that Ansible needs to start
        them all. Defaults to 180.
    type: float
  allreduce_timeout:
    description: Seconds for the ranks to connect, and again for them to reduce. Defaults to 60.
    type: float
requirements:
  - torch 1.13 or later on the node, or libnccl on a node with GPUs. The role allreduce_runtime can install either.
extends_documentation_fragment:
  - railyard.fabric._check
  - railyard.fabric._check.check
"""

EXAMPLES = r"""
- name: Find each host's torch, NCCL and GPUs
  railyard.fabric.allreduce_check:
    state: prepared
    job_python: /opt/training/bin/python

- name: Start the ranks
  railyard.fabric.allreduce_check:
    state: started

- name: Wait for the ranks and check their values
  railyard.fabric.allreduce_check:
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
