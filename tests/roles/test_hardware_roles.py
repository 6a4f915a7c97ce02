"""roce_qos and gpudirect through Ansible, on a node whose /sys, `dcb` and `modprobe` are synthetic."""

import json
import re
from pathlib import Path

from lab.cluster import ADMIN_USER
from lab.namespaces import NamespaceCluster
from lab.network import NETWORKS
from tests.support import synthetic_dcb
from tests.support.removal import remove
from tests.support.runs import provision
from tests.support.synthetic_dcb import STATE, port
from tests.support.synthetic_sysfs import TOS, gpu_server, roce_port

INTERFACES = ("eth0", "eth1", "eth2")
AS_AFTER_BOOT = f"""
mount -t tmpfs synthetic /sys; mount -t tmpfs synthetic /proc/driver; cd /
{"".join(roce_port(index, name) for index, name in enumerate(INTERFACES))}{gpu_server(driver="Kernel Module")}
echo '{json.dumps(dict.fromkeys(INTERFACES, port()))}' > {STATE}
"""
TOOLS = """
cd /usr/local/sbin; cat > dcb
printf '#!/bin/sh\\nmkdir /sys/module/$1\\n' > modprobe; printf '#!/bin/sh\\n' > modinfo
chmod +x dcb modprobe modinfo
touch /run/cpuinfo; mount --bind /run/cpuinfo /proc/cpuinfo
"""
BOOT = "cd /usr/local/lib/railyard; for role in roce_qos gpudirect; do python3 -B -m $role._tune.$role; done"
ROLES = ("--tags", "links,gpu")


def state(cluster):
    ports = json.loads(cluster.sh("node1", f"cat {STATE}"))
    tos, acs, *modules = cluster.sh(
        "node1", f"cat /{TOS.format(1)}; od -An -tx1 -j262 -N1 /sys/bus/pci/devices/0000:02:01.0/config; ls /sys/module"
    ).split()
    return [name for name in ports if ports[name]["pfc"] == [3]], tos, acs, "nvidia_peermem" in modules


def said(run):
    return " ".join(run.output.split())


def test_check_mode_consent_busy_node_and_boot():
    with NamespaceCluster(1) as cluster:
        cluster.sh("node1", TOOLS + AS_AFTER_BOOT, stdin=Path(synthetic_dcb.__file__).read_text())
        # Under sudo and without a default route, only the connection itself shows that eth0 is the way in.
        rails = [network.cidr for network in NETWORKS]
        switches = {"fabric_roce_dscp": 26, "gpudirect_enabled": True, "gpudirect_clear_acs": True}
        cluster.write_inventory(fabric_networks=rails, ansible_user=ADMIN_USER, **switches)
        consent = {"roce_qos_change_on": "node1", "gpudirect_change_on": "node1"}

        dry = provision(cluster, *ROLES, "--check", "--diff", **consent)
        assert "dcb pfc set dev eth1 prio-pfc all:off 3:on" in dry.output
        assert "clear ACS redirection on 0000:02:01.0" in dry.output
        assert state(cluster) == ([], "0", "1d", False)
        assert cluster.ssh("node1", "test -e /etc/railyard").returncode

        job = cluster.sh("node1", "(exec -a 'slurmstepd: [7.0]' sleep 600) >/dev/null 2>&1 & echo $!")
        held = said(provision(cluster, *ROLES, roce_qos_change_on=["node1"], gpudirect_change_on=["node10"]))
        assert re.search("pending on eth1, eth2.* node1 is busy with Slurm job 7", held)
        assert "add node1 to gpudirect_change_on" in held
        cluster.sh("node1", f"kill {job}{BOOT}")
        assert state(cluster) == ([], "106", "1d", True)

        assert "not set on eth0: that drops its link" in said(provision(cluster, *ROLES, **consent))
        assert state(cluster) == (["eth1", "eth2"], "106", "11", True)
        cluster.sh("node1", AS_AFTER_BOOT + BOOT)
        assert state(cluster) == (["eth1", "eth2"], "106", "11", True)
        assert not provision(cluster, *ROLES).recap("changed")

        remove(cluster)
        assert cluster.sh("node1", "find /etc /usr/local/lib -path '*railyard*'") == ""
