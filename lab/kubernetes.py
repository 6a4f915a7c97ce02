"""A Kubernetes control plane on loopback: etcd, the API server, the DaemonSet controller and the scheduler.

There is no kubelet, so no pod ever starts. The tests write the status of Nodes and Pods.
"""

from __future__ import annotations

import contextlib
import json
import secrets
import socket
import subprocess
from pathlib import Path
from typing import Any, Self

from lab import conda, host
from lab.host import LabError

CONTEXT = "lab"

_PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")
_LOOPBACK = "127.0.0.1"


def programs() -> Path:
    """Return the directory that has kubectl and the control plane."""
    return conda.programs("kubernetes", *_PACKAGES)


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class ControlPlane:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.programs = programs()
        self.kubeconfig = directory / "kubeconfig"

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        for pid_file in self.directory.glob("*.pid"):
            host.kill(pid_file)

    def _spawn(self, program: str, **options: object) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        host.spawn([str(self.programs / program), *flags], self.directory / f"{program}.pid")

    def _write_kubeconfig(self, port: int) -> None:
        token = secrets.token_hex(16)
        (self.directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {
            "server": f"https://{_LOOPBACK}:{port}",
            "certificate-authority": str(self.directory / "apiserver.crt"),
        }
        access = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": server}],
            "users": [{"name": CONTEXT, "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            "current-context": CONTEXT,
        }
        self.kubeconfig.write_text(json.dumps(access))

    def _start(self) -> None:
        client, peer, port = _free_ports(3)
        etcd, peers = (f"http://{_LOOPBACK}:{number}" for number in (client, peer))
        key = self.directory / "accounts.key"
        host.run("ssh-keygen", "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", key)
        self._write_kubeconfig(port)
        self._spawn(
            "etcd",
            data_dir=self.directory / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address=_LOOPBACK,
            advertise_address=_LOOPBACK,
            endpoint_reconciler_type="none",
            secure_port=port,
            cert_dir=self.directory,
            token_auth_file=self.directory / "tokens",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_cluster_ip_range="192.0.2.0/24",
            service_account_issuer="lab",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            # Without the node controller, nothing would take the not-ready taint off a new Node.
            disable_admission_plugins="TaintNodesByCondition",
        )
        self._wait_for("kube-apiserver", "get", "namespace", "default", "kube-system")
        # The controller manager waits only 10 s for this.
        self._wait_for("kube-apiserver", "get", "--raw", "/healthz")
        common = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        self._spawn("kube-controller-manager", controllers="daemonset,serviceaccount", **common)
        self._spawn("kube-scheduler", **common)
        self._wait_for("kube-controller-manager", "get", "serviceaccount", "default")

    def _argv(self, *arguments: str | Path) -> list[str | Path]:
        return [self.programs / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.directory, *arguments]

    def _wait_for(self, program: str, *arguments: str) -> None:
        def responds() -> bool:
            if not host.live_pid(self.directory / f"{program}.pid"):
                raise LabError(f"{program} stopped:\n{log()}")
            done = subprocess.run(self._argv(*arguments), stdin=subprocess.DEVNULL, capture_output=True, check=False)
            return done.returncode == 0

        def log() -> str:
            return (self.directory / f"{program}.log").read_text(errors="replace")[-3000:]

        host.wait_until(responds, 180, lambda: f"{program} is not ready:\n{log()}")

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return host.run(*self._argv(*arguments), stdin=stdin)

    def get(self, kinds: str) -> list[dict[str, Any]]:
        return list(json.loads(self.kubectl("get", kinds, "--all-namespaces", "--output=json"))["items"])
