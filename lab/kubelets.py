"""Namespace nodes with a real kubelet, containerd and runc, and no sshd. Their pods have no cgroups and no RDMA."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any, ClassVar

from lab import host
from lab.namespaces import NamespaceCluster
from lab.pods.cluster import RDMA, PodCluster
from lab.pods.node import RDMA_SHARES, NodeSoftware, in_background, write

_INIT = Path(__file__).with_name("pods") / "node-init.sh"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

# These keep containerd, runc and the kubelet from changing the machine's cgroups and sysctls.
_CRI = "disable_cgroup = true\ndisable_hugetlb_controller = true\nrestrict_oom_score_adj = true"
_RUNC = "/usr/local/bin/runc-without-cgroups"
_KUBELET = {
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    # A change of a device plugin's resources reaches the Node only this often.
    "nodeStatusUpdateFrequency": "2s",
}


class KubeletCluster(PodCluster, NamespaceCluster):
    variables: ClassVar[dict[str, Any]] = {"validate_bandwidth_duration": 0.2}
    boot_timeout_s = 180

    def __init__(self, size: int, gpus: int = 2, name: str | None = None) -> None:
        super().__init__(size, name or f"kubelets{os.environ.get('PYTEST_XDIST_WORKER', '')}")
        self.gpus = gpus

    def _init(self, scratch: Path) -> tuple[Path, ...]:
        return (_INIT, scratch)

    def _start(self) -> None:
        self._software = NodeSoftware()
        super()._start()

    def ssh(self, node: str, command: str, *, user: str = "root", stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run a command in the node's namespaces, as ssh would."""
        pid = host.live_pid(self.directory / f"{node}.pid")
        enter = ["nsenter", f"--target={pid}", "--net", "--uts", "--ipc", "--mount"]
        enter += [f"--pid=/proc/{pid}/ns/pid_for_children", "env", "-i", f"PATH={_PATH}", "HOME=/root"]
        # Until process 1 has made that file, the command would act on the machine's own root.
        guard = ["sh", "-c", 'test -e /run/lab-node-is-isolated && exec "$@"', "sh"]
        login = [] if user == "root" else ["runuser", "--user", user, "--"]
        argv = [*enter, *guard, *login, "bash", "-c", command]
        return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=600, check=False)

    def _first_boot(self, node: str) -> str:
        software = self._software
        return (
            super()._first_boot(node)
            + f"ln -sf {software.runtime}/usr/bin/{{containerd*,ctr}} {software.runtime}/usr/sbin/runc /usr/local/bin\n"
            + write(_RUNC, '#!/bin/sh\nexec runc --rootless=true "$@"\n', "755")
            + software.configure_network(self._number(node), len(self.nodes))
            + software.configure_containerd(_CRI, f'BinaryName = "{_RUNC}"')
            + in_background("containerd", "containerd")
            + software.start_device_plugin(self.gpus)
            + software.load_images()
        )

    def _start_kubelet(self, node: str) -> None:
        start = in_background("kubelet", self._software.kubelet_command(self._number(node)))
        self.sh(node, self._software.configure_kubelet(self._plane.access(), _KUBELET) + start)

    def offer_rdma(self, offered: bool = True, nodes: list[str] | None = None) -> None:
        """Have the nodes offer `rdma/fabric`, or stop. Its files can be opened, and have no device behind them."""
        files = "mkdir /dev/infiniband; for name in uverbs0 rdma_cm; do cp -a /dev/null /dev/infiniband/$name; done"
        self.each(lambda node: self.sh(node, f"rm -rf /dev/infiniband; {files if offered else ''}"), nodes)
        self.wait_for_resource(RDMA, RDMA_SHARES if offered else 0, nodes)
