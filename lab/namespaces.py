"""Nodes made of namespaces. They start in a second and run at native speed, but have no RDMA."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from lab import host
from lab.cluster import Cluster, ssh_key
from lab.network import NETWORKS, Network
from lab.software import JOB_PYTHON, NCCL_RELEASES, debian_job_software, job_software, libnccl

_INIT = Path(__file__).with_name("node-init.sh")
_UNSHARE = ("unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--kill-child")


class NamespaceCluster(Cluster):
    variables: ClassVar[dict[str, Any]] = {"fabric_job_python": JOB_PYTHON, "validate_bandwidth_duration": 0.2}
    boot_timeout_s = 60

    def __init__(self, size: int, name: str | None = None) -> None:
        """Each pytest-xdist worker has a cluster of its own, so that tests can run in parallel."""
        super().__init__(name or f"namespaces{os.environ.get('PYTEST_XDIST_WORKER', '')}", size)

    def _job_software(self) -> Path:
        """Fetch what the nodes' jobs run, and return the directory that they see as /opt/job."""
        for release in NCCL_RELEASES:
            libnccl(release)
        return job_software()

    def _init(self, scratch: Path) -> tuple[Path, ...]:
        """Return the script that is each node's process 1, and its arguments."""
        return (_INIT, scratch, ssh_key().with_suffix(".pub"), self._job_software())

    def _start(self) -> None:
        scratch = self.directory / "scratch"
        scratch.mkdir()
        arguments = self._init(scratch)
        for number, node in enumerate(self.nodes, 1):
            pid_file = self.directory / f"{node}.pid"
            host.spawn([*_UNSHARE, "bash", *map(str, arguments)], pid_file)
            self._cable(number, str(host.live_pid(pid_file)))

    def _cable(self, number: int, pid: str) -> None:
        # Until unshare has run, the process is still on the machine's own network.
        host.wait_until(
            lambda: os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"),
            self.boot_timeout_s,
            lambda: f"Node {number} got no network namespace.",
        )
        self._add_links(number, pid, NETWORKS)

    def _add_links(self, number: int, pid: str, networks: Iterable[Network]) -> None:
        inside = []
        for network in networks:
            interface = f"eth{NETWORKS.index(network)}"
            self.switch.ip(f"link add {network.port(number)} type veth peer name {interface} netns {pid}")
            self.switch.plug(network, number)
            # Without gso_max_segs, offload carries large packets past a small MTU.
            inside += [f"link set {interface} gso_max_segs 1", *self._link_setup(number, network, interface)]
        host.run("nsenter", "--target", pid, "--net", "ip", "-batch", "-", stdin="\n".join(inside) + "\n")

    def _link_setup(self, number: int, network: Network, interface: str) -> list[str]:
        """Return the `ip` commands that set up a node's new interface."""
        return [
            f"link set {interface} mtu {network.mtu} up",
            f"address add {network.address(number)}/24 dev {interface}",
        ]


class LightCluster(NamespaceCluster):
    """Namespace nodes with Debian's torch and no NCCL, which need no large download."""

    def _job_software(self) -> Path:
        return debian_job_software()
