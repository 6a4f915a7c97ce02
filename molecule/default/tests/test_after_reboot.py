"""What provisioning set up is still there after a reboot."""

import json
import re

import pytest

from lab.demo import proves_nccl_over_rdma
from lab.vms import VmCluster


def test_each_rail_has_its_device(host):
    host.run("udevadm settle; systemctl is-system-running --wait")
    links = json.loads(host.check_output("rdma --json link show"))
    assert {(link["ifname"], link["netdev"], link["state"]) for link in links} == {
        ("rxe0", "eth1", "ACTIVE"),
        ("rxe1", "eth2", "ACTIVE"),
    }


@pytest.mark.parametrize("user", ["root", "trainer"])
def test_logins_have_the_limits(host, user):
    assert host.check_output("su -l %s -c 'ulimit -l; ulimit -n'", user).split() == ["unlimited", "1048576"]


def test_any_service_has_the_limit_and_the_profile(host):
    seen = host.check_output("systemd-run --quiet --pipe --uid trainer cat /proc/self/limits /proc/self/environ")
    assert re.search(r"Max locked memory +unlimited +unlimited", seen)
    assert "GLOO_SOCKET_IFNAME=eth1" in seen


def test_nccl_conf_names_the_nodes_own_ports(host):
    assert [line for line in host.file("/etc/nccl.conf").content_string.splitlines() if line[0] != "#"] == [
        "NCCL_IB_DISABLE=0",
        "NCCL_IB_HCA==rxe0:1,rxe1:1",
        "NCCL_NET_GDR_LEVEL=LOC",
        "NCCL_SOCKET_IFNAME==eth1",
    ]


def test_validation_finds_nothing(tmp_path):
    argv = [
        "ansible-playbook",
        "-i",
        "inventories/lab",
        "playbooks/validate.yml",
        "-e",
        f"fabric_report_dir={tmp_path}",
    ]
    done = VmCluster(2).run_ansible(argv)
    assert done.returncode == 0, done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["findings"] == []
    assert {check["status"] for check in report["checks"]} == {"passed"}
    assert proves_nccl_over_rdma(report), report["checks"]


def test_cloud_init_leaves_the_hosts_file_alone(host):
    ours = host.file("/etc/hosts").content_string
    host.check_output("cloud-init init")
    assert host.file("/etc/hosts").content_string == ours

    # The control: the step that provisioning switched off would have rewritten it.
    host.check_output("cp /etc/hosts /run/hosts && cloud-init single --name update_etc_hosts")
    rewritten = host.check_output("getent ahostsv4 $(hostname); cp /run/hosts /etc/hosts")
    assert "127.0.1.1" in rewritten
