"""A Kubernetes control plane: etcd, the API server, some controllers and the scheduler.

On its own it runs on loopback and has no kubelet, so no pod starts, and tests write the status of Nodes and Pods.
"""

from __future__ import annotations

import base64
import contextlib
import json
import secrets
import socket
import subprocess
from collections.abc import Callable, Sequence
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


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class ControlPlane:
    def __init__(
        self,
        directory: Path,
        controllers: Sequence[str] = ("daemonset",),
        address: str = _LOOPBACK,
        enter: Sequence[str] = (),
    ) -> None:
        """`enter` is the command that enters the network namespace which has `address`."""
        self.directory = directory
        self._controllers, self._address, self._enter = controllers, address, enter
        self._token = secrets.token_hex(16)
        self._client_port, self._peer_port, self.port = free_ports(3)
        self.authority = directory / "apiserver.crt"
        self.programs = programs()
        self.kubeconfig = directory / "kubeconfig"

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        for pid_file in self.directory.glob("*.pid"):
            host.kill(pid_file)

    def _spawn(self, program: str, **options: object) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        host.spawn([*self._enter, "env", "-i", str(self.programs / program), *flags], self.directory / f"{program}.pid")

    def access(self, server: str = "", token: str = "", namespace: str = "") -> str:
        """Return the text of a kubeconfig. By default it is the administrator's, for the API server's own address."""
        cluster = {
            "server": f"https://{server or f'{self._address}:{self.port}'}",
            "certificate-authority-data": base64.b64encode(self.authority.read_bytes()).decode(),
            "tls-server-name": "kubernetes",
        }
        context = {"cluster": CONTEXT, "user": CONTEXT, **({"namespace": namespace} if namespace else {})}
        access = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": {"token": token or self._token}}],
            "contexts": [{"name": CONTEXT, "context": context}],
            "current-context": CONTEXT,
        }
        return json.dumps(access)

    def start(self) -> None:
        etcd, peers = (f"http://{_LOOPBACK}:{number}" for number in (self._client_port, self._peer_port))
        key = self.directory / "accounts.key"
        host.run("ssh-keygen", "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", key)
        (self.directory / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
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
            bind_address=self._address,
            advertise_address=self._address,
            endpoint_reconciler_type="none",
            secure_port=self.port,
            cert_dir=self.directory,
            token_auth_file=self.directory / "tokens",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_cluster_ip_range="10.96.0.0/24",
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer="lab",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            # Without the node controller, nothing would take the not-ready taint off a new Node.
            disable_admission_plugins="TaintNodesByCondition",
        )
        # The API server writes its certificate, and then its key.
        self._wait_until("kube-apiserver", (self.directory / "apiserver.key").exists)
        self.kubeconfig.write_text(self.access())
        self._wait_for("kube-apiserver", "get", "namespace", "default", "kube-system")
        # The controller manager waits only 10 s for this.
        self._wait_for("kube-apiserver", "get", "--raw", "/healthz")
        common = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        controllers = ",".join(("serviceaccount", *self._controllers))
        self._spawn("kube-controller-manager", controllers=controllers, root_ca_file=self.authority, **common)
        self._spawn("kube-scheduler", **common)
        self._wait_for("kube-controller-manager", "get", "serviceaccount", "default")

    def _argv(self, *arguments: str | Path) -> list[str | Path]:
        options = ("--kubeconfig", self.kubeconfig, "--cache-dir", self.directory)
        return [*self._enter, "env", "-i", self.programs / "kubectl", *options, *arguments]

    def _wait_for(self, program: str, *arguments: str) -> None:
        def responds() -> bool:
            done = subprocess.run(self._argv(*arguments), stdin=subprocess.DEVNULL, capture_output=True, check=False)
            return done.returncode == 0

        self._wait_until(program, responds)

    def _wait_until(self, program: str, condition: Callable[[], bool]) -> None:
        def is_ready() -> bool:
            if not host.live_pid(self.directory / f"{program}.pid"):
                raise LabError(f"{program} stopped:\n{log()}")
            return condition()

        def log() -> str:
            return (self.directory / f"{program}.log").read_text(errors="replace")[-3000:]

        host.wait_until(is_ready, 180, lambda: f"{program} is not ready:\n{log()}")

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return host.run(*self._argv(*arguments), stdin=stdin)

    def get(self, kinds: str) -> list[dict[str, Any]]:
        return list(json.loads(self.kubectl("get", kinds, "--all-namespaces", "--output=json"))["items"])
