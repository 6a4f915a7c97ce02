"""The role fabric_hosts, judged by the real resolver."""

import json
import re

import pytest

from tests.support.runs import play, provision


def hosts_role(cluster, *options, **variables):
    return provision(cluster, "--tags", "hosts", *options, **variables)


def resolve(cluster, node, name):
    return cluster.sh(node, f"getent ahostsv4 {name} | awk '/STREAM/ {{print $1}}'").split()


def test_names_on_a_bind_mount_with_other_lines(bare):
    theirs = "# storage\n198.51.100.77\tnfs nfs.lab.example  # do not remove\n"
    bare.sh(
        "node1", "cat - > /run/hosts; mount --bind /run/hosts /etc/hosts", stdin=f"127.0.0.1 localhost node1\n{theirs}"
    )
    bare.sh("node2", "sed -i 's/node2$/node2.lab.example node2/' /etc/hosts")
    hosts_role(bare)

    assert theirs in bare.sh("node1", "cat /run/hosts")
    assert resolve(bare, "node1", "localhost") == ["127.0.0.1"]
    for node in ("node1", "node2"):
        assert resolve(bare, node, "node1") == ["192.0.2.1"]
        assert resolve(bare, node, "node2.lab.example") == ["192.0.2.2"]
        assert resolve(bare, node, "node3-rail1") == ["203.0.113.3"]
    assert bare.sh("node2", "hostname --fqdn") == "node2.lab.example\n"
    assert not hosts_role(bare).recap("changed")


@pytest.mark.long
def test_a_working_name_stays_unless_repointed(bare):
    bare.sh("node2", "sed -i 's/^127.0.1.1/198.51.100.2/' /etc/hosts")
    bare.sh("node3", "sed -i /node3/d /etc/hosts")
    assert "The resolver of node3 does not respond" in hosts_role(bare).output
    assert resolve(bare, "node3", "node3") == []
    assert bare.each(lambda node: resolve(bare, node, "node2")) == [["198.51.100.2"]] * 3
    assert not hosts_role(bare).recap("changed")

    hosts_role(bare, fabric_hosts_repoint_hostname=True)
    assert bare.each(lambda node: resolve(bare, node, "node2")) == [["192.0.2.2"]] * 3
    assert not hosts_role(bare).recap("changed")


def test_a_partial_run_drops_nothing(cluster):
    assert not provision(cluster, "--limit", "node1").recap("changed")

    cluster.switch.ip("link set mgmt-1 down")
    cluster.disconnect()
    cluster.sh("node3", "ip address flush dev eth2")
    run = play(cluster, "site.yml", "--tags", "hosts,env")
    assert run.recap("unreachable") == {"node1"}
    assert not run.recap("changed") | run.recap("failed")
    assert resolve(cluster, "node2", "node1-rail0") == ["192.0.2.1"]
    assert resolve(cluster, "node2", "node3-rail1") == ["203.0.113.3"]


@pytest.mark.long
def test_equal_host_names_are_refused_or_made_unique(bare):
    bare.each(lambda node: bare.sh(node, f"hostname debian; sed -i s/{node}/debian/ /etc/hosts /etc/hostname"))
    refused = play(bare, "site.yml")
    assert not refused.ok
    assert "node1, node2 and node3 have the same host name, debian. Set fabric_hosts_set_hostname" in refused.output
    assert not refused.recap("changed")

    hosts_role(bare, "-e", "fabric_hosts_set_hostname=true")
    assert bare.sh("node3", "hostname; cat /etc/hostname; hostname -i").split() == ["node3", "node3", "192.0.2.3"]
    assert not hosts_role(bare, "-e", "fabric_hosts_set_hostname=true").recap("changed")


@pytest.mark.long
def test_growing_and_shrinking(bare):
    inventory = json.loads(bare.inventory.read_text())
    smaller = {"fabric": {**inventory["fabric"], "hosts": {"node1": None, "node2": None}}}
    bare.inventory.write_text(json.dumps(smaller))
    provision(bare)

    bare.write_inventory(fabric_load="none")
    update, test = re.findall(r":  (ansible-playbook .*)", provision(bare, "--limit", "node3").output)
    assert resolve(bare, "node1", "node3") == []
    for command in (update, test):
        done = bare.run_ansible(["sh", "-c", command])
        assert done.returncode == 0, done.stdout
    assert "3 of 3 nodes are fit" in done.stdout

    bare.inventory.write_text(json.dumps(smaller))
    hosts_role(bare)
    assert "node3" not in bare.sh("node1", "cat /etc/hosts")


def test_each_hosts_plan_is_shown_at_vv_without_secrets(bare):
    options, overrides = ("--tags", "hosts,env", "--check"), {"HF_TOKEN": "hunter2", "UCX_TLS": "rc"}
    bare.write_inventory(job_env_overrides=overrides)
    assert "Plan of" not in provision(bare, *options, "-v").output
    output = provision(bare, *options, "-vv").output
    assert sorted(re.findall(r"Plan of (\w+) for node2", output)) == ["fabric_hosts", "job_env"]
    assert '"rail1": "203.0.113.2"' in output
    assert '"HF_TOKEN": "(hidden)"' in output
    assert "hunter2" not in output
