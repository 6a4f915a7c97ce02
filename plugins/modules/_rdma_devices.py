#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _rdma_devices
short_description: Bring the installed RDMA driver into use and make soft-RoCE devices (private)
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
  host:
    description: The node's name in the inventory.
    type: str
    required: true
  doca:
    description: Whether DOCA, if it is installed, must have a driver for the running kernel.
    type: bool
    default: false
  may_reload:
    description: Consent to reload a driver that is not the installed one.
    type: bool
    default: false
  may_reboot:
    description: Consent to a reboot for it. The module only returns C(reboot).
    type: bool
    default: false
  rebooted:
    description: The node has just been rebooted for it, so nothing may be pending.
    type: bool
    default: false
"""

import os
import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.commands import find_tool, read, restrict_path_to_root_owned, run
from ..module_utils._configure.rdma_drivers import reload
from ..module_utils._configure.rdma_drivers.builds import installed_build, outdated
from ..module_utils._observe.sysfs import read_ports
from ..module_utils._observe.work import disruption_blocker

_UDEV_TIMEOUT_S = 60
_HINTS = {
    "not found": " Does this kernel's package of extra modules need installing?",
    "Key was rejected": " Secure Boot refuses the module; enrol the key that signed it with `mokutil --import`.",
}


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


def _require_doca_build(module: AnsibleModule) -> None:
    """The packages install without complaint where DKMS has built nothing, as after a change of kernel."""
    build = installed_build("mlx5_core")
    if not build or build.in_tree:
        complain = module.warn if module.check_mode else module.fail_json
        complain(
            f"DOCA is installed on {module.params['host']}, but has no driver for the running kernel, "
            f"{os.uname().release}. `dkms autoinstall` builds it or says why it cannot. Before DOCA 3.2 on the RHEL "
            "family, doca-kernel-support from the package doca-extra does."
        )


def _replace_driver(module: AnsibleModule, difference: str) -> None:
    """Return once the driver is reloaded. Otherwise exit, since new modules cannot be loaded beside the old ones."""
    host, may_reboot = module.params["host"], module.params["may_reboot"]
    if module.params["rebooted"]:
        module.fail_json(msg=f"After a reboot, {difference}. If the initramfs holds the old driver, build that again.")
    consent = (module.params["may_reload"], "rdma_drivers_reload_on", host)
    no_reload = reload.why_impossible() or disruption_blocker(*consent, drops_links=True)
    if not no_reload:
        failure = None if module.check_mode else reload.reload_driver()
        if not failure:
            return
        no_reload = f"`{' '.join(reload.COMMAND)}` did not work: {failure}"
        if not may_reboot:
            module.fail_json(msg=f"{no_reload}. To reboot instead, add {host} to rdma_drivers_reboot_on.", changed=True)
        module.warn(f"On {host}, {no_reload}.")
    # A shutdown unmounts storage before the links go.
    no_reboot = disruption_blocker(may_reboot, "rdma_drivers_reboot_on", host)
    if no_reboot:
        module.warn(f"Pending on {host}: {difference}. No reload: {no_reload}. No reboot: {no_reboot}.")
    module.exit_json(changed=False, reboot=not no_reboot)


def _load(module: AnsibleModule) -> list[list[str]]:
    served = {interface for port in read_ports() for interface in port.interfaces}
    commands = [["modprobe", name] for name in module.params["modules"] if not _is_loaded(name)]
    commands += [
        ["rdma", "link", "add", device, "type", "rxe", "netdev", interface]
        for device, interface in module.params["soft_roce"].items()
        if interface not in served
    ]
    for command in [] if module.check_mode else commands:
        if not (done := run(command, timeout_s=300)).ok:
            hint = "".join(text for sign, text in _HINTS.items() if sign in done.text)
            module.fail_json(msg=f"`{' '.join(command)}` failed: {done.text}.{hint}")
    return commands


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "modules": {"type": "list", "elements": "str", "required": True},
            "soft_roce": {"type": "dict", "required": True},
            "host": {"type": "str", "required": True},
            "doca": {"type": "bool", "default": False},
            "may_reload": {"type": "bool", "default": False},
            "may_reboot": {"type": "bool", "default": False},
            "rebooted": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    if module.params["doca"] and find_tool("ofed_info"):
        _require_doca_build(module)
    commands = []
    if difference := outdated():
        _replace_driver(module, difference)
        commands.append(reload.COMMAND)
    commands += _load(module)
    if commands and not module.check_mode:
        _wait_for_device_files()
    module.exit_json(changed=bool(commands), reboot=False, diff={"prepared": "\n".join(map(" ".join, commands))})


if __name__ == "__main__":
    main()
