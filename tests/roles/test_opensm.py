"""The real OpenSM on a simulated subnet. These nodes have no systemd, so a synthetic systemctl runs the unit."""

import json
import os

import pytest

from lab.host import PROJECT, wait_until
from lab.ibsim import NARROW, Subnet
from lab.namespaces import NamespaceCluster
from lab.packages import send
from lab.software import oldest_ansible
from tests.support.drivers import drivers, etc_digest, flat_output
from tests.support.removal import remove

GUIDS = {"node1": "0x0000000000100001", "node2": "0x0000000000100003", NARROW: "0x0000000000100007"}

# The simulator's library makes a sysfs tree in the working directory when a program first looks for one.
READ_PORT = """
import json, os, sys
sys.path.insert(0, "/srv/railyard")
from module_utils._common.codec import encode
from module_utils._observe.sysfs import read_ports
os.listdir("/sys/class/infiniband")
print(json.dumps(read_ports(f"sys-{os.getpid()}/sys")[0], default=encode))
"""


@pytest.fixture
def nodes():
    with NamespaceCluster(3) as cluster:
        cluster.subnet = Subnet(cluster, "node3", cluster.nodes)
        script = (PROJECT / "tests/support/systemctl.py").read_text()
        for node in cluster.nodes:
            cluster.sh(node, "cat > /usr/local/sbin/systemctl; chmod 755 /usr/local/sbin/systemctl", stdin=script)
        send(cluster, "node3", PROJECT / "plugins/module_utils", "/srv/railyard/module_utils")
        cluster.write_inventory(opensm_hosts=["node2", "node1"])
        yield cluster


def port(cluster, adapter):
    found = json.loads(
        cluster.sh("node3", f"cd /tmp; {cluster.subnet.environment(adapter)} python3 -", stdin=READ_PORT)
    )
    return found["state"], found["rate_gbps"]


def master(cluster):
    return cluster.ssh("node3", "sminfo").stdout


def manager_on(cluster, node):
    return cluster.ssh(node, "sminfo -D 0").stdout


def partition_keys(cluster, node):
    return cluster.sh(node, "smpquery -D pkeys 0").split()[1:3]


def test_opensm_brings_the_subnet_up_and_restarts_only_with_consent(nodes):
    assert port(nodes, "node1") == ("INIT", 10)
    # The master starts first, because a handover can hang under ibsim.
    first = drivers(nodes, "--limit", "node2")
    assert first.ok
    assert first.recap("changed") == {"node2"}
    assert port(nodes, "node1") == ("ACTIVE", 10)
    assert port(nodes, NARROW) == ("ACTIVE", 2.5)

    standby = drivers(nodes, environment={"PATH": f"{oldest_ansible()}:{os.environ['PATH']}"})
    assert standby.ok
    assert standby.recap("changed") == {"node1"}
    wait_until(lambda: "priority 13 state 2 SMINFO_STANDBY" in manager_on(nodes, "node1"), 60, lambda: master(nodes))
    assert "priority 14 state 3 SMINFO_MASTER" in master(nodes)
    assert f"sm guid {int(GUIDS['node2'], 16):#x}," in master(nodes)
    assert nodes.sh("node1", "readlink /etc/systemd/system/opensm.service") == "/dev/null\n"

    second = drivers(nodes, "--limit", "node1", "-vv")
    assert second.ok
    assert "sm_priority" not in second.output
    assert not second.recap("changed")
    assert "WARNING" not in second.output

    partitions = [{"pkey": 0x8001, "members": [GUIDS["node1"]], "mtu": 4096}]
    assert "Pending on node2: OpenSM still runs" in flat_output(
        drivers(nodes, "--limit", "node2", opensm_partitions=partitions)
    )
    assert partition_keys(nodes, "node1") == ["0xffff", "0x0000"]
    restarted = drivers(nodes, opensm_partitions=partitions, opensm_restart_on="node2")
    assert restarted.ok
    assert "Pending on node2" not in flat_output(restarted)
    assert "add node1 to opensm_restart_on" in flat_output(restarted)
    wait_until(lambda: partition_keys(nodes, "node1") == ["0xffff", "0x8001"], 60, lambda: master(nodes))
    assert partition_keys(nodes, "node2") == ["0xffff", "0x0000"]

    removal = flat_output(remove(nodes, remove_change_on="node1"))
    assert "Pending on node2: OpenSM keeps running" in removal
    left = "pgrep --count --full 'railyard-0[x]'; find /etc /var/cache/opensm -path '*railyard*' | grep -cv service.d"
    assert nodes.ssh("node1", left).stdout.split() == ["0", "0"]
    assert f"sm guid {int(GUIDS['node2'], 16):#x}," in master(nodes)


def test_a_subnet_with_another_master_is_left_alone(nodes):
    nodes.sh(
        "node3",
        "apt-get install --yes opensm; cd /tmp\n"
        f"{nodes.subnet.environment(NARROW)} setsid --fork opensm > /dev/null 2>&1 < /dev/null",
    )
    untouched = etc_digest(nodes)
    run = drivers(nodes, opensm_hosts="node1,node3")
    assert run.ok
    assert f"On node1, the master of the subnet of ibsim0:1 is {GUIDS[NARROW]} (priority 0)" in flat_output(run)
    assert "node3 is skipped, since it runs an OpenSM that is not this role's" in flat_output(run)
    assert etc_digest(nodes) == untouched
