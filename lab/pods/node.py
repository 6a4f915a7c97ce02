"""What makes a lab node a Kubernetes node: its programs, their settings, and the scripts that start them."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

from lab import conda, debs, gpus, host
from lab.network import GATEWAY, MANAGEMENT
from lab.pods import images
from lab.software import NEWEST_NCCL, libnccl

DOMAIN = "cluster.local"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"
RDMA_SHARES = 63

_RUNTIME = ("containerd", "containernetworking-plugins", "runc")
# With the libraries that a guest lacks, whether or not this machine has them.
_GRPC = ("python3-grpcio", "python3-six", "libabsl20220623", "libc-ares2", "libre2-9")
_BASE_SPEC = "/etc/containerd/base-spec.json"
_CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.IMAGE_WITHOUT_PYTHON}"
disable_apparmor = true
{{cri}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{_BASE_SPEC}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
{{runc}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [GATEWAY],
    "clusterDomain": DOMAIN,
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


def kubelet_and_coredns() -> Path:
    return conda.programs("kubelet", "kubernetes-node=1.34.3", "coredns=1.8.4")


def runtime() -> Path:
    """Return the directory with Debian's containerd, runc, CNI plugins and gRPC for Python, unpacked."""

    def build(directory: Path) -> None:
        host.progress("Fetching containerd (once)")
        debs.unpack(directory, *_RUNTIME, *_GRPC)

    return host.cached("pod-runtime", repr((_RUNTIME, _GRPC, debs.UNPACK)), build)


def pod_subnet(number: int) -> str:
    return f"10.244.{number}.0/24"


def route_to_pods(number: int) -> str:
    """Return the `ip` command with which another node, or the switch, reaches this node's pods."""
    return f"route add {pod_subnet(number)} via {MANAGEMENT.address(number)}"


def write(path: str, text: str, mode: str = "644") -> str:
    """Return a script that writes a file."""
    return f"printf %s {shlex.quote(text)} | install -D -m {mode} /dev/stdin {path}\n"


def in_background(name: str, command: str) -> str:
    """Return a script that starts a daemon, with its output in /var/log/NAME.log and its pid in /run/NAME.pid."""
    return f"setsid {command} < /dev/null >> /var/log/{name}.log 2>&1 & echo $! > /run/{name}.pid\n"


def _program(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


class NodeSoftware:
    """Making one fetches everything. The scripts expect nodes to see it at the paths that this machine has."""

    def __init__(self) -> None:
        self.kubelet = kubelet_and_coredns() / "kubelet"
        self.runtime = runtime()
        self.images = images.archive()
        self.libnccl = libnccl(NEWEST_NCCL)
        self.driver = gpus.driver()

    def _base_spec(self) -> str:
        """Return the runtime's default specification, with libnccl as if each image had it."""
        spec = json.loads(host.run(self.runtime / "usr/bin/ctr", "oci", "spec"))
        # As without a base specification, containers inherit containerd's limits.
        del spec["process"]["rlimits"]
        library = {"destination": f"{gpus.LIBRARIES}/libnccl.so.2", "source": str(self.libnccl)}
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] != "/run"]
        spec["mounts"].append({**library, "type": "bind", "options": ["bind", "ro"]})
        return json.dumps(spec)

    def configure_network(self, number: int, size: int) -> str:
        """Return a script that names the nodes, and gives this one's pods a bridge and routes to the others'."""
        addresses = {"type": "host-local", "subnet": pod_subnet(number)}
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": addresses}
        multus = {"type": "multus", "kubeconfig": KUBECONFIG, "node": number}
        multus["capabilities"] = {"io.kubernetes.cri.pod-annotations": True}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge, multus]}
        numbers = range(1, size + 1)
        names = "".join(f"{MANAGEMENT.address(other)}\tnode{other}\n" for other in numbers)
        return (
            f"sed -i /^127.0.1.1/d /etc/hosts; grep -qw node{number} /etc/hosts || printf '{names}' >> /etc/hosts\n"
            + write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
            + write("/etc/cni/net.d/10-pods.conflist", json.dumps(network))
            + f"mkdir -p /opt/cni/bin; ln -sf {self.runtime}/usr/lib/cni/* /opt/cni/bin\n"
            + write("/opt/cni/bin/multus", f"#!/usr/bin/python3 -IS\n{_program('multus.py')}", "755")
            + "sysctl -qw net.ipv4.ip_forward=1\n"
            + "".join(f"ip {route_to_pods(other)}\n" for other in numbers if other != number)
        )

    def configure_containerd(self, cri: str = "", runc: str = "") -> str:
        """Return a script that writes containerd's settings, with further lines for its CRI plugin and for runc."""
        settings = _CONTAINERD.format(cri=cri, runc=runc)
        return write("/etc/containerd/config.toml", settings) + write(_BASE_SPEC, self._base_spec())

    def load_images(self) -> str:
        return f"ctr --connect-timeout 120s --namespace k8s.io images import {self.images}\n"

    def start_device_plugin(self, gpu_count: int) -> str:
        program = "/opt/device_plugin.py"
        paths = (
            f"PYTHONPATH={self.runtime}/usr/lib/python3/dist-packages LD_LIBRARY_PATH={self.runtime}{gpus.LIBRARIES}"
        )
        return (
            f"mkdir -p /var/lib/kubelet/plugins_registry; cp -rT {self.driver} {gpus.DRIVER}\n"
            + write(f"{gpus.SETTINGS}/count", f"{gpu_count}\n")
            + write(program, _program("device_plugin.py"))
            + in_background("device-plugin", f"env {paths} python3 {program} {RDMA_SHARES}")
        )

    def configure_kubelet(self, access: str, settings: dict[str, Any]) -> str:
        configuration = json.dumps(_KUBELET | settings)
        return write(KUBECONFIG, access, "600") + write("/var/lib/kubelet/config.yaml", configuration)

    def kubelet_command(self, number: int) -> str:
        files = f"--config=/var/lib/kubelet/config.yaml --kubeconfig={KUBECONFIG}"
        return f"{self.kubelet} {files} --node-ip={MANAGEMENT.address(number)}"
