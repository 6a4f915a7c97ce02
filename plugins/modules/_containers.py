#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _containers
short_description: Give container runtimes their defaults, a CDI spec and the job profile (private)
description:
  - Private to the collection. Use the role containers.
author: The Railyard contributors
options:
  runtimes:
    description: The runtimes to configure.
    type: list
    elements: str
    choices: [docker, podman, containerd]
    required: true
  shm_size:
    description: The least default size of /dev/shm.
    type: str
    required: true
  may_restart:
    description: Whether Docker may be restarted.
    type: bool
    required: true
  host:
    description: The inventory's name for this node.
    type: str
    required: true
"""

import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import read, restrict_path_to_root_owned
from ..module_utils._common.managed_block import BlockError
from ..module_utils._configure.containers.runtimes import Docker, podman_edits, profile_edits
from ..module_utils._configure.containers.settings import ContainersError
from ..module_utils._configure.job_env import ENVIRONMENT, NCCL_CONF, exported
from ..module_utils._configure.managed_files import Edit
from ..module_utils._observe.work import disruption_blocker


def _restart(module: AnsibleModule, docker: Docker, edits: list[Edit]) -> bool:
    """Whether Docker was restarted, or in check mode would be."""
    if not docker.running() or not (edits or docker.started_before_its_file()):
        return False
    host = module.params["host"]
    if why := disruption_blocker(module.params["may_restart"], "containers_restart_on", host) or docker.why_busy():
        module.warn(f"Pending on {host}: Docker gets its new defaults at its next restart; {why}.")
        return False
    if not module.check_mode and (failure := docker.restart()):
        for edit in reversed(edits):
            edit.undo(module)
        outcome = "It runs again with its old file" if edits and not docker.restart() else "It is stopped"
        raise ContainersError(f"Docker did not start with the new {docker.path}: {failure} {outcome}.")
    return True


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "runtimes": {
                "type": "list",
                "elements": "str",
                "choices": ["docker", "podman", "containerd"],
                "required": True,
            },
            "shm_size": {"type": "str", "required": True},
            "may_restart": {"type": "bool", "required": True},
            "host": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    runtimes, shm_size = module.params["runtimes"], module.params["shm_size"]
    try:
        docker = Docker() if "docker" in runtimes else None
        of_docker = docker.edits(shm_size) if docker else []
        for flag in docker.set_by_flags if docker else ():
            module.warn(f"On {module.params['host']}, dockerd is started with {flag}, so that default is left to it.")
        edits = [*of_docker, *(podman_edits(shm_size) if "podman" in runtimes else [])]
        edits += profile_edits(exported(read(ENVIRONMENT)), os.path.exists(NCCL_CONF))
        for edit in edits if not module.check_mode else ():
            edit.make(module)
        restarted = docker is not None and _restart(module, docker, of_docker)
    except BlockError as error:
        module.fail_json(msg=f"Cannot read the profile in {ENVIRONMENT}: {error}")
    except (ContainersError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(
        changed=bool(edits) or restarted,
        diff=[edit.diff_without_secrets for edit in edits if edit.shown and module._diff],
    )


if __name__ == "__main__":
    main()
