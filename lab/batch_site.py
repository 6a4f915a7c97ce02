"""A Slurm site on namespace nodes that allows no ssh, on which an ordinary user has the `railyard` command."""

from __future__ import annotations

import compileall
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path
from py_compile import PycInvalidationMode

from lab import host, packages, slurm
from lab.cluster import JOB_USER
from lab.host import PROJECT, LabError
from lab.namespaces import NamespaceCluster

_INSTALLED = "/opt/railyard-command"
_LIBRARIES = ("jinja2", "markupsafe", "yaml")
_COMMAND = f"""#!/usr/bin/python3
import sys

sys.path[0] = "{_INSTALLED}"
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.main import main

main()
"""


class BatchSite:
    """The first node is also the login node. The nodes share no directory, so a job's files are on its first node."""

    def __init__(self, cluster: NamespaceCluster) -> None:
        self.cluster = cluster

    def start(self, gpus: int = 0) -> None:
        """Start Slurm with that many GPUs on each node, install the command, and stop sshd."""
        slurm.start(self.cluster, "SchedulerParameters=batch_sched_delay=0,sched_interval=1", "KillWait=2", gpus=gpus)
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            for library in _LIBRARIES:
                spec = importlib.util.find_spec(library)
                shutil.copytree(Path(str(spec and spec.origin)).parent, directory / library)
            for part in ("plugins", "roles"):
                shutil.copytree(PROJECT / part, directory / "ansible_collections/railyard/fabric" / part)
            # As pip does. The copy on a node has other modification times, so these are checked by their hash.
            compileall.compile_dir(directory, quiet=2, force=True, invalidation_mode=PycInvalidationMode.CHECKED_HASH)
            (directory / "railyard").write_text(_COMMAND)
            then = f"install {_INSTALLED}/railyard /usr/local/bin; kill $(cat /run/sshd.pid)"
            self.cluster.each(lambda node: packages.send(self.cluster, node, directory, _INSTALLED, then))

    def argv(self, node: str, script: str, user: str = JOB_USER) -> list[str]:
        """Return the command that runs a script in a login at the node's console."""
        outer = host.live_pid(self.cluster.directory / f"{node}.pid")
        init = Path(f"/proc/{outer}/task/{outer}/children").read_text().split()[0]
        enter = ["nsenter", f"--target={init}", "--mount", "--uts", "--ipc", "--net", "--pid", "--root", "--wd"]
        return [*enter, "env", "--ignore-environment", "/usr/bin/su", "--login", user, "--command", script]

    def run(self, script: str, node: str = "node1", user: str = JOB_USER) -> subprocess.CompletedProcess[str]:
        """Run a script. Its stdout and stderr are returned together."""
        argv = self.argv(node, f"exec 2>&1\n{script}", user)
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, check=False)

    def sh(self, script: str, node: str = "node1", user: str = JOB_USER) -> str:
        """Run a script that must succeed, and return its output."""
        if (done := self.run(f"set -e\n{script}", node, user)).returncode:
            raise LabError(f"On {node}, {script!r} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout
