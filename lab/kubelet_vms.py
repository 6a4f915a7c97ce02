"""Guests with soft-RoCE that are Kubernetes nodes. systemd runs their containerd and kubelet, and pods have cgroups."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab.pods.cluster import PodCluster
from lab.pods.node import NodeSoftware, write
from lab.vms import VmCluster

_UNIT = "[Service]\nExecStart={command}\nRestart=always\nStandardOutput=append:/var/log/kubelet.log\n"
_KUBELET = {"runtimeRequestTimeout": "10m", "volumeStatsAggPeriod": "-1s"}


class KubeletVmCluster(PodCluster, VmCluster):
    """The control plane runs outside the guests, so `save` and `restore` are of no use here."""

    # Go programs read the clock all the time. With the default, an emulated HPET, that takes half of a guest's CPU.
    kernel_options = f"{VmCluster.kernel_options} tsc=reliable"

    def __init__(self, size: int, gpus: int = 1) -> None:
        super().__init__(size)
        self.gpus = gpus
        self._has_ssh = False

    def _start(self) -> None:
        self._software = NodeSoftware()
        super()._start()

    def _shared_directories(self) -> list[Path]:
        software = self._software
        return [software.kubelet.parent, software.runtime, software.images.parent, software.driver]

    def _first_boot(self, node: str) -> str:
        software = self._software
        return (
            f"{super()._first_boot(node)}\n"
            + software.configure_network(self._number(node), len(self.nodes))
            + software.configure_containerd()
            + "systemctl start containerd\n"
            + software.start_device_plugin(self.gpus)
            + software.load_images()
        )

    def _start_kubelet(self, node: str) -> None:
        unit = _UNIT.format(command=self._software.kubelet_command(self._number(node)))
        settings = self._software.configure_kubelet(self._plane.access(), _KUBELET)
        self.sh(node, f"{settings}{write('/etc/systemd/system/kubelet.service', unit)}systemctl start kubelet")

    @contextlib.contextmanager
    def over_ssh(self) -> Iterator[None]:
        """Give playbooks the administrator's way to the nodes for a while, as provisioning needs."""
        inventory, self._has_ssh = self.inventory.read_text(), True
        self.write_inventory()
        try:
            yield
        finally:
            self._has_ssh = False
            self.inventory.write_text(inventory)

    def _login_variables(self) -> dict[str, Any]:
        return VmCluster._login_variables(self) if self._has_ssh else super()._login_variables()

    def ansible_environment(self) -> dict[str, str]:
        if not self._has_ssh:
            return super().ansible_environment()
        return {**VmCluster.ansible_environment(self), "ANSIBLE_SSH_COMMON_ARGS": f"-F {self.ssh_config}"}
