# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: job
short_description: The nodes of a hostfile, or of the current Slurm allocation
description:
  - Puts a job's nodes in the group C(fabric), so that validation needs no inventory.
  - It accepts a file whose name contains C(hostfile), C(machinefile) or C(nodefile), or any file whose first entry is
    C(HOST slots=N). It reads the DeepSpeed, Open MPI and MPICH formats.
  - A hostfile may have up to 4 MiB and 100,000 hosts.
  - The source C(slurm), unless a file has that name, selects the nodes in E(SLURM_JOB_NODELIST). A node whose name
    in Slurm does not resolve is reached at its C(NodeAddr).
  - The source C(nodes:LIST,) has the nodes of a list such as C(gpu[01-64]), before which C(USER@) may stand.
    C(slurm:LIST,) is the same for Slurm's names. The C(railyard) command prints these in its fixes.
  - These may be only some of a cluster's nodes, so provisioning keeps the other nodes in C(/etc/hosts), and the
    variables that an inventory once added to the job profile.
  - The repository's ansible.cfg enables it. Elsewhere, set E(ANSIBLE_INVENTORY_ENABLED=railyard.fabric.job).
author: The Railyard contributors
"""

EXAMPLES = r"""
# ansible-playbook -i hostfile playbooks/validate.yml
# ansible-playbook -i slurm playbooks/validate.yml
# ansible-playbook -i 'nodes:gpu[01-64],' playbooks/validate.yml
"""

import os
import re
import socket
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin

from ..module_utils._observe.slurm import list_nodes
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.hostfile import (
    NODE_LIST_SOURCE,
    SLURM_LIST_SOURCE,
    expand_node_list,
    parse_hostfile,
    read_hostfile_text,
)

_HOSTFILE_NAME = re.compile(r"(?!.*\.(ya?ml|json|ini|toml|py|sh)$).*(host|machine|node)[-_]?file", re.IGNORECASE)
_LIST = re.compile(rf"({NODE_LIST_SOURCE}|{SLURM_LIST_SOURCE})(?:(\w[\w.@-]*)@)?(.+),", re.ASCII)
_HAS_SLOTS = re.compile(r"\S+\s+slots\s*=\s*\d+\s*(?:max|$)")
# Ansible would treat braces in a variable as a template.
_ADDRESS = re.compile(r"[\w:][\w.:-]*", re.ASCII)


def _strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _resolves(name: str) -> bool:
    try:
        return bool(socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        return False


def _allocation_hosts(nodes: str) -> dict[str, dict[str, str]]:
    hosts: dict[str, dict[str, str]] = {name: {} for name in expand_node_list(nodes)}
    for node in list_nodes(f"--nodes={nodes}"):
        has_address = _ADDRESS.fullmatch(node.address) and node.address != node.name
        if node.name in hosts and has_address and not _resolves(node.name):
            hosts[node.name]["ansible_host"] = node.address
    return hosts


def _read_hosts(source: str) -> dict[str, dict[str, str]]:
    """Return each host of the source with its variables."""
    if listed := _LIST.fullmatch(source):
        kind, user, names = listed.groups()
        if kind == SLURM_LIST_SOURCE:
            return _allocation_hosts(names)
        return {host: {"ansible_user": user} if user else {} for host in expand_node_list(names)}
    if (path := Path(source)).exists():
        users = parse_hostfile(str(path), read_hostfile_text(path))
        return {host: {"ansible_user": user} if user else {} for host, user in users.items()}
    if not (nodes := os.environ.get("SLURM_JOB_NODELIST")):
        raise SettingsError("SLURM_JOB_NODELIST is not set. Run this inside an allocation, from salloc or sbatch.")
    return _allocation_hosts(nodes)


class InventoryModule(BaseInventoryPlugin):  # type: ignore[misc]
    NAME = "railyard.fabric.job"

    def verify_file(self, path: str) -> bool:
        if _LIST.fullmatch(path):
            return True
        source = Path(path)
        if not super().verify_file(path) if source.exists() else source.name != "slurm":
            return False
        if not source.exists() or _HOSTFILE_NAME.match(source.name):
            return True
        try:
            lines = [line for line in map(_strip_comment, read_hostfile_text(source).splitlines()) if line]
        except SettingsError:
            return False
        return bool(lines and _HAS_SLOTS.match(lines[0])) and not any(line.startswith("[") for line in lines)

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        try:
            hosts = _read_hosts(path)
        except SettingsError as error:
            raise AnsibleParserError(str(error)) from None
        inventory.add_group("fabric")
        inventory.set_variable("fabric", "__railyard_node_list", True)
        for host, variables in hosts.items():
            inventory.add_host(host, "fabric")
            for name, value in variables.items():
                inventory.set_variable(host, name, value)
