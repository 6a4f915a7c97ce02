"""What every kind of lab cluster offers: ssh to its nodes, an inventory, and playbook runs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from lab import host
from lab.host import PROJECT, STATE, LabError
from lab.network import MANAGEMENT, RAILS, Switch

T = TypeVar("T")

JOB_USER = "trainer"
ADMIN_USER = "admin"

# Gives a node its users and, as Debian's installer does, a host name that points at loopback.
_FIRST_BOOT = f"""
hostname {{node}} && echo {{node}} > /etc/hostname
printf '127.0.0.1\\tlocalhost\\n127.0.1.1\\t{{node}}\\n::1\\tlocalhost ip6-localhost ip6-loopback\\n' > /etc/hosts
for user in {JOB_USER} {ADMIN_USER}; do useradd --create-home --shell /bin/bash --password '*' $user; done
echo '{ADMIN_USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/lab
"""


def ssh_key() -> Path:
    def build(directory: Path) -> None:
        host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "railyard-lab", "-f", directory / "key")

    return host.cached("ssh", "ed25519", build) / "key"


class Cluster(ABC):
    """Nodes named node1, node2 and so on, each with eth0 for management and eth1 and eth2 as rails."""

    variables: ClassVar[dict[str, Any]]
    boot_timeout_s: ClassVar[int]
    stdout_callback: str | None = "default"
    """Tests and benchmarks read Ansible's own output. None leaves the choice to ansible.cfg."""

    def __init__(self, name: str, size: int) -> None:
        self.nodes = [f"node{number}" for number in range(1, size + 1)]
        self.directory = STATE / name
        self.ssh_config = self.directory / "ssh_config"
        self.inventory = self.directory / "inventory.json"
        self.reports = self.directory / "reports"
        self.switch = Switch(f"railyard-{name}")

    @abstractmethod
    def _start(self) -> None:
        """Start every node, each with a pid file in the cluster's directory."""

    def _first_boot(self, node: str) -> str:
        """Return the script that a node runs once it answers."""
        return _FIRST_BOOT.format(node=node)

    def _finish_start(self) -> None:  # noqa: B027
        """Do what needs every node to have booted."""

    def __enter__(self) -> Self:
        self.up()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.down()

    def up(self) -> None:
        if os.geteuid():
            raise LabError("The lab makes network namespaces, so it needs root. Run it with sudo.")
        if any(map(host.live_pid, self.directory.glob("*.pid"))):
            raise LabError(f"A lab is already running from {self.directory}. Stop it with: make lab-down")
        self.down()
        self.directory.mkdir(parents=True)
        try:
            self.switch.create()
            self._write_ssh_config_and_inventory()
            self._start()
            self.each(self._wait_for_ssh)
            self.each(lambda node: self.sh(node, self._first_boot(node)))
            self._finish_start()
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        self.disconnect()
        for pid_file in self.directory.glob("*.pid"):
            host.kill(pid_file)
        self.switch.destroy()
        shutil.rmtree(self.directory, ignore_errors=True)

    def disconnect(self) -> None:
        """Close the connections that Ansible keeps open."""
        for control in self.directory.glob("control/*"):
            subprocess.run(["ssh", "-O", "exit", "-S", control, "lab"], capture_output=True, check=False)

    def _write_ssh_config_and_inventory(self) -> None:
        names = "".join(
            f"Host {node}\n  HostName {MANAGEMENT.address(number)}\n" for number, node in enumerate(self.nodes, 1)
        )
        self.ssh_config.write_text(
            f"{names}Host *\n  User root\n  IdentityFile {ssh_key()}\n  IdentitiesOnly yes\n  BatchMode yes\n"
            f"  ProxyCommand {' '.join(self.switch.enter)} socat - TCP:%h:%p,nodelay,connect-timeout=5\n"
            "  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n  LogLevel ERROR\n"
            "  KexAlgorithms curve25519-sha256\n"
        )
        self.write_inventory()

    def _login_variables(self) -> dict[str, Any]:
        return {
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_common_args": f"-F {self.ssh_config}",
            "fabric_job_user": JOB_USER,
        }

    def write_inventory(self, hosts: dict[str, dict[str, Any]] | None = None, **variables: Any) -> None:
        """Write the inventory, with host variables from `hosts` and group `variables`, where None removes one."""
        group = {
            **self._login_variables(),
            "fabric_networks": [rail.cidr for rail in RAILS],
            "fabric_report_dir": str(self.reports),
            **self.variables,
            **variables,
        }
        members = {**dict.fromkeys(self.nodes), **(hosts or {})}
        given = {name: value for name, value in group.items() if value is not None}
        self.inventory.write_text(json.dumps({"fabric": {"hosts": members, "vars": given}}))

    def _wait_for_ssh(self, node: str) -> None:
        def responds() -> bool:
            if not host.live_pid(self.directory / f"{node}.pid"):
                raise LabError(f"{node} stopped:\n{log()}")
            return self.ssh(node, "true").returncode == 0

        def log() -> str:
            return (self.directory / f"{node}.log").read_text(errors="replace")[-3000:]

        host.wait_until(responds, self.boot_timeout_s, lambda: f"{node} does not answer ssh:\n{log()}")

    def each(self, action: Callable[[str], T], nodes: Iterable[str] | None = None) -> list[T]:
        """Run `action` for all nodes at the same time."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            return list(pool.map(action, self.nodes if nodes is None else nodes))

    def ssh(self, node: str, command: str, *, user: str = "root", stdin: str = "") -> subprocess.CompletedProcess[str]:
        argv = ["ssh", "-F", str(self.ssh_config), "-o", "ConnectTimeout=60", "-l", user, node, command]
        return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=600, check=False)

    def sh(self, node: str, script: str, *, user: str = "root", stdin: str = "") -> str:
        """Run a script that must succeed, and return its output."""
        done = self.ssh(node, f"set -e\n{script}", user=user, stdin=stdin)
        if done.returncode:
            raise LabError(f"On {node}, {script!r} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ansible_environment(self) -> dict[str, str]:
        return {
            "PATH": f"{Path(sys.executable).parent}:{PROJECT / 'lab/bin'}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.directory / "control"),
            "ANSIBLE_HOST_KEY_CHECKING": "false",
            "ANSIBLE_TIMEOUT": "60",
            **({"ANSIBLE_STDOUT_CALLBACK": self.stdout_callback} if self.stdout_callback else {}),
            "PYTHONWARNINGS": "ignore:DSA is deprecated",
        }

    def run_ansible(
        self, argv: list[str], *, show: bool = False, environment: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv,
            cwd=PROJECT,
            env={**os.environ, **self.ansible_environment(), **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=None if show else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3000,
            check=False,
        )

    def play(
        self, playbook: str | Path, *options: str, environment: dict[str, str] | None = None, **variables: Any
    ) -> subprocess.CompletedProcess[str]:
        argv = ["ansible-playbook", "-i", str(self.inventory), str(playbook), "-e", json.dumps(variables), *options]
        return self.run_ansible(argv, environment=environment)
