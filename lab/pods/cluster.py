"""What every cluster with kubelets offers: a control plane and DNS on the switch, and kubectl on this machine."""

from __future__ import annotations

import json
from abc import abstractmethod
from pathlib import Path
from typing import Any

from lab import host
from lab.cluster import Cluster
from lab.kubernetes import ControlPlane, free_ports
from lab.network import GATEWAY
from lab.pods import images
from lab.pods.node import DOMAIN, kubelet_and_coredns, route_to_pods

GPU = "nvidia.com/gpu"
RDMA = "rdma/fabric"

_CONTROLLERS = (
    *("clusterrole-aggregation", "daemonset", "endpointslice", "garbagecollector", "job", "namespace"),
    *("resourcequota", "root-ca-cert-publisher", "statefulset", "ttl-after-finished"),
)
_COREFILE = f"""
{DOMAIN} in-addr.arpa {{{{
    errors
    kubernetes {{{{
        kubeconfig {{kubeconfig}} lab
    }}}}
}}}}
. {{{{
    template ANY ANY {{{{
        rcode NXDOMAIN
    }}}}
}}}}
"""
_ATTACHMENTS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions, shortNames: [net-attach-def]}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
_NO_SSH = "#!/bin/sh\necho 'ssh: this cluster gives its users no ssh.' >&2\nexit 255\n"


class PodCluster(Cluster):
    """A cluster whose users have kubectl and no ssh. `sh` is for the tests that play the nodes' administrator."""

    IMAGE = images.IMAGE
    IMAGE_WITHOUT_PYTHON = images.IMAGE_WITHOUT_PYTHON

    gpus: int
    """How many emulated GPUs each node has at first."""

    @abstractmethod
    def _start_kubelet(self, node: str) -> None: ...

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, for use on this machine."""
        return self.directory / "admin.kubeconfig"

    def _number(self, node: str) -> int:
        return self.nodes.index(node) + 1

    def _finish_start(self) -> None:
        self.switch.ip("link set lo up", *(route_to_pods(self._number(node)) for node in self.nodes))
        self._plane = ControlPlane(self.directory, _CONTROLLERS, GATEWAY, self.switch.enter)
        self._plane.start()
        self._start_dns()
        self._give_access()
        self.each(self._start_kubelet)
        self.kubectl("create", "--validate=false", "--filename=-", stdin=_ATTACHMENTS)
        self.wait_for_resource(GPU, self.gpus)

    def _start_dns(self) -> None:
        (corefile := self.directory / "Corefile").write_text(_COREFILE.format(kubeconfig=self._plane.kubeconfig))
        argv = [*self.switch.enter, "env", "-i", str(kubelet_and_coredns() / "coredns"), "-conf", str(corefile)]
        host.spawn(argv, self.directory / "coredns.pid")

    def _give_access(self) -> None:
        """Forward a port on this machine's loopback to the API server, and write what kubectl needs."""
        (port,), socket = free_ports(1), self.directory / "api.sock"
        inner = ["socat", f"UNIX-LISTEN:{socket},fork,backlog=128", f"TCP:{GATEWAY}:{self._plane.port},nodelay"]
        outer = ["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork,backlog=128,nodelay", f"UNIX-CONNECT:{socket}"]
        host.spawn([*self.switch.enter, *inner], self.directory / "inner-forwarder.pid")
        host.spawn(outer, self.directory / "outer-forwarder.pid")
        self._server = f"127.0.0.1:{port}"
        self.kubeconfig.write_text(self._plane.access(self._server))
        (programs := self.directory / "bin").mkdir()
        (programs / "kubectl").symlink_to(self._plane.programs / "kubectl")
        (programs / "ssh").write_text(_NO_SSH)
        (programs / "ssh").chmod(0o755)

    def wait_for_resource(self, resource: str, count: int, nodes: list[str] | None = None) -> None:
        """Wait until the nodes are Ready, and each has that many of a device plugin's resource."""

        def offers(status: dict[str, Any]) -> bool:
            is_ready = any(it["type"] == "Ready" and it["status"] == "True" for it in status["conditions"])
            return is_ready and int(status["allocatable"].get(resource, 0)) == count

        def waited_for() -> list[str]:
            ready = {item["metadata"]["name"] for item in self.get("nodes") if offers(item["status"])}
            return [node for node in nodes or self.nodes if node not in ready]

        def failure() -> str:
            logs = "tail -n 20 /var/log/kubelet.log /var/log/device-plugin.log"
            return "".join(
                f"{node} has not {count} {resource}:\n{self.ssh(node, logs).stdout}" for node in waited_for()
            )

        host.wait_until(lambda: not waited_for(), self.boot_timeout_s, failure)

    def _login_variables(self) -> dict[str, Any]:
        return {}

    def ansible_environment(self) -> dict[str, str]:
        inherited = Cluster.ansible_environment(self)
        return {
            **inherited,
            "PATH": f"{self.directory / 'bin'}:{inherited['PATH']}",
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory),
        }

    def environment(self) -> dict[str, str]:
        """Return the variables with which a user on this machine runs kubectl, railyard and Ansible."""
        return self.ansible_environment()

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Run a command that must succeed as the administrator, and return its output."""
        return self._plane.kubectl(*arguments, stdin=stdin)

    def get(self, kinds: str, *options: str) -> list[dict[str, Any]]:
        return list(json.loads(self.kubectl("get", kinds, "--output=json", *options))["items"])

    def kubeconfig_for(self, service_account: str | None, namespace: str) -> Path:
        """Return a kubeconfig whose context has that namespace, for an existing account or else the administrator."""
        token = self.kubectl("create", "token", service_account, "-n", namespace).strip() if service_account else ""
        path = self.directory / f"{namespace}.{service_account or ''}.kubeconfig"
        path.write_text(self._plane.access(self._server, token, namespace))
        return path
