"""The manual's commands for setting up a cluster, typed in a clone. Two lab nodes are gpu01 and gpu02."""

import json
import subprocess

import pytest

from lab import host
from lab.namespaces import NamespaceCluster
from lab.network import MANAGEMENT
from lab.software import JOB_PYTHON
from tests.support.manual import block, commands

pytestmark = pytest.mark.long


def test_from_the_clone_to_a_pass_and_back(repository, tmp_path):
    host.run("git", "clone", repository, clone := tmp_path / "clone")
    with NamespaceCluster(2) as nodes:
        names = "".join(f"Host gpu0{number}\n  HostName {MANAGEMENT.address(number)}\n" for number in (1, 2))
        nodes.ssh_config.write_text(names + nodes.ssh_config.read_text())
        environment = {**nodes.ansible_environment(), "HOME": str(tmp_path)}
        environment["ANSIBLE_SSH_COMMON_ARGS"] = f"-F {nodes.ssh_config}"
        del environment["ANSIBLE_COLLECTIONS_PATH"]

        def sh(command, status=0):
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(command, shell=True, cwd=clone, env=environment, text=True, **options)
            assert done.returncode == status, f"{command}\n{done.stdout}"
            return done.stdout

        from_git, build, from_tarball, look, check, site, full = commands("first-cluster.md")
        for command in (from_git, "rm -r ~/.ansible/collections", build, from_tarball):
            sh(command)
        assert "railyard.fabric" in sh("cd; ansible-galaxy collection list")

        hosts, networks = block("first-cluster.md", "yaml")
        hosts = hosts.replace("01:08", "01:02").replace("/opt/training/bin/python", JOB_PYTHON)
        (clone / "hosts.yml").write_text(hosts)
        assert networks.strip() in sh(look, status=2)
        (clone / "hosts.yml").write_text(hosts + networks)
        assert "+# BEGIN railyard fabric_hosts" in sh(check)
        for command in (site, full):
            assert "Verdict: PASS" in sh(command)

        sh("mkdir inventories/prod; cp hosts.yml inventories/prod")
        for command in (*commands("validation.md"), *commands("schedulers.md"), *commands("provisioning.md")):
            sh(command)
        assert json.loads((clone / "reports/report.json").read_text())["verdict"] == "pass"
        assert nodes.each(lambda node: "railyard" in nodes.sh(node, "cat /etc/hosts")) == [False, True]
