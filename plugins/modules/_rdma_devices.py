#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _rdma_devices
short_description: Load RDMA kernel modules and make soft-RoCE devices (private)
description:
  - Private to the collection. Use the role rdma_drivers.
author: The Railyard contributors
options:
  modules:
    description: The kernel modules to load.
    type: list
    elements: str
    required: true
  soft_roce:
    description: The interface under each soft-RoCE device.
    type: dict
    required: true
"""

import os
import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._observe.commands import read, run
from ..module_utils._observe.sysfs import read_ports

_UDEV_TIMEOUT_S = 60


def _is_loaded(name: str) -> bool:
    name = name.replace("-", "_")
    built_in = read(f"/lib/modules/{os.uname().release}/modules.builtin").replace("-", "_")
    return os.path.isdir(f"/sys/module/{name}") or f"/{name}.ko" in built_in


def _wait_for_device_files() -> None:
    """udev makes the files usable some time after the devices appear. Validation names those that never are."""
    run(["udevadm", "settle", f"--timeout={_UDEV_TIMEOUT_S}"], _UDEV_TIMEOUT_S + 5)
    deadline = time.monotonic() + 10
    while not os.path.exists("/dev/infiniband/rdma_cm") and time.monotonic() < deadline:
        time.sleep(0.2)


def main() -> None:
    module = AnsibleModule(
        {
            "modules": {"type": "list", "elements": "str", "required": True},
            "soft_roce": {"type": "dict", "required": True},
        },
        supports_check_mode=True,
    )
    served = {interface for port in read_ports() for interface in port.interfaces}
    commands = [["modprobe", name] for name in module.params["modules"] if not _is_loaded(name)]
    commands += [
        ["rdma", "link", "add", device, "type", "rxe", "netdev", interface]
        for device, interface in module.params["soft_roce"].items()
        if interface not in served
    ]
    if commands and not module.check_mode:
        for command in commands:
            if not (done := run(command, timeout_s=300)).ok:
                hint = (
                    " Does this kernel's package of extra modules need installing?" if "not found" in done.text else ""
                )
                module.fail_json(msg=f"`{' '.join(command)}` failed: {done.text}.{hint}")
        _wait_for_device_files()
    module.exit_json(changed=bool(commands), diff={"prepared": "\n".join(map(" ".join, commands))})


if __name__ == "__main__":
    main()
