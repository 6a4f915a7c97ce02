#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: pod_patch
short_description: Patch the pod templates in a job's manifest
version_added: 0.2.0
description:
  - Applies a strategic merge patch to each template of the job's training pods, in a YAML or JSON file on the
    controller. The file keeps its comments, order and layout. Nothing is sent to the cluster.
  - A finding about a pod prints its fix as a call of this module.
author: The Railyard contributors
options:
  path:
    description: The manifest. A relative path starts from the directory in which Ansible was run.
    type: str
    required: true
  patch:
    description:
      - The patch of a pod template, with C(metadata) or C(spec), as a mapping or as JSON or YAML text.
      - The name of one template's main container stands for the main container of each.
    type: raw
    required: true
attributes:
  check_mode:
    description: Says whether the file would change.
    support: full
  diff_mode:
    description: Shows the fields that change, and no others.
    support: full
"""

EXAMPLES = r"""
- name: Request the RDMA devices
  railyard.fabric.pod_patch:
    path: job.yaml
    patch:
      spec:
        containers:
          - name: pytorch
            resources:
              limits:
                rdma/fabric: 1
  run_once: true
"""
