"""roce_qos and gpudirect through Ansible, on a node whose /sys, `dcb` and `modprobe` are synthetic."""

import re

from lab.cluster import ADMIN_USER
from lab.namespaces import NamespaceCluster
from lab.network import NETWORKS
from tests.support import synthetic_hardware
from tests.support.removal import remove
from tests.support.runs import provision
from tests.support.synthetic_hardware import AS_AFTER_BOOT, state

BOOT = "cd /usr/local/lib/railyard; for role in roce_qos gpudirect; do python3 -B -m $role._configure.$role.boot; done"
ROLES = ("--tags", "links,gpu")


def flat_output(run):
    return " ".join(run.output.split())


def test_check_mode_consent_busy_node_and_boot():
    with NamespaceCluster(1) as cluster:
        synthetic_hardware.install(cluster, "node1")
        # Under sudo and without a default route, only the connection itself shows that Ansible uses eth0.
        rails = [network.cidr for network in NETWORKS]
        switches = {"fabric_roce_dscp": 26, "gpudirect_enabled": True, "gpudirect_clear_acs": True}
        cluster.write_inventory(fabric_networks=rails, ansible_user=ADMIN_USER, **switches)
        consent = {"roce_qos_change_on": "node1", "gpudirect_change_on": "node1"}

        dry = provision(cluster, *ROLES, "--check", "--diff", **consent)
        assert "dcb pfc set dev eth1 prio-pfc all:off 3:on" in dry.output
        assert "clear ACS redirection on 0000:02:01.0" in dry.output
        assert state(cluster, "node1") == ([], "0", "1d", False)
        assert cluster.ssh("node1", "test -e /etc/railyard").returncode

        job = cluster.sh("node1", "(exec -a 'slurmstepd: [7.0]' sleep 600) >/dev/null 2>&1 & echo $!")
        held = flat_output(provision(cluster, *ROLES, roce_qos_change_on=["node1"], gpudirect_change_on=["node10"]))
        assert re.search("pending on eth1, eth2.* node1 is busy with Slurm job 7", held)
        assert "add node1 to gpudirect_change_on" in held
        cluster.sh("node1", f"kill {job}{BOOT}")
        assert state(cluster, "node1") == ([], "106", "1d", True)

        assert "not set on eth0: that drops its link" in flat_output(provision(cluster, *ROLES, **consent))
        assert state(cluster, "node1") == (["eth1", "eth2"], "106", "11", True)
        cluster.sh("node1", AS_AFTER_BOOT + BOOT)
        assert state(cluster, "node1") == (["eth1", "eth2"], "106", "11", True)
        assert not provision(cluster, *ROLES).recap("changed")

        remove(cluster)
        assert cluster.sh("node1", "find /etc /usr/local/lib -path '*railyard*'") == ""
