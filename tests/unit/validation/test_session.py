"""No unmarked command touches what Ansible's connection uses. The nodes are synthetic or recorded."""

import re

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.topology import build_topology
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import failure_lines, report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.diagnose import routes
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.diagnose.session import Session

from tests.faults.recordings import RECORDED
from tests.support.synthetic import change, cluster, report_of


def session(client):
    """gpu1 is reached at 198.51.100.1 on eno1, whose default route is through 198.51.100.254."""
    [fabric] = build_topology(Observations(change(cluster(1), "gpu1.snapshot.host.ssh_client", client)))
    return Session.of(fabric.nodes["gpu1"])


@pytest.mark.parametrize("client", ["198.18.0.9", None])
@pytest.mark.parametrize(
    "command",
    [
        "ip route del 198.51.100.0/24 dev eno1",
        "ip route replace 198.51.100.0/24 dev ens0 src 192.0.2.1",
        "ip route replace 198.51.100.252/30 dev ens0",
        "ip route del 0.0.0.0/0 via 198.51.100.254 dev eno1",
        "ip route del 198.18.0.0/24 via 198.51.100.254 dev eno1",
        "ip -4 rule add from 198.51.100.1 lookup 7",
        "ip address add 198.51.0.1/16 dev ens0",
        "ip neighbour flush to 198.51.100.0/24",
        "ip link set dev eno1 mtu 9000",
        "tc qdisc del dev eno1 root",
        "sysctl -w net/ipv4/conf/eno1/arp_ignore=1",
        "sysctl -w net.ipv4.conf.all.rp_filter=1",
        "nft insert rule inet f c iifname '\"eno1\"' accept",
        "modprobe mlx5_core && ethtool -A eno1 rx on",
    ],
)
def test_commands_that_touch_the_session(client, command):
    assert session(client).is_touched_by(command)


@pytest.mark.parametrize(
    "command",
    [
        "ip route del 203.0.113.0/25 via 198.51.100.254 dev eno1",
        "ip route replace 198.51.100.128/26 dev ens0 src 198.51.100.129",
        "ip -6 route replace 2001:db8::/64 dev ens0",
        "ip link set dev eno10 up",
        "ip -s link show dev eno1",
        "sysctl -w net.ipv4.neigh.default.gc_thresh3=8192",
        "timeout 20 rping -c -a 198.51.100.1",
    ],
)
def test_commands_that_do_not(command):
    assert not session("198.18.0.9").is_touched_by(command)


def recorded(name):
    return load(RECORDED / f"{name}.json").records


def test_any_rules_command_is_marked_where_ssh_runs_over_the_rail():
    records = recorded("node-limits-its-own-rate")
    assert "may interrupt" not in report_text(report_of(records))
    report = report_of(change(records, "node1.snapshot.host.ssh_address", "192.0.2.1"))
    [step] = [step for step in report["findings"][0]["fix"] if "command" in step]
    assert (step["command"], step["disruptive"]) == ("tc qdisc del dev eth1 root", True)
    assert "This run's connection uses this" in report_text(report)
    assert "Fix (it may interrupt jobs or connections): tc qdisc" in failure_lines(report)["node1"]


def routes_added(records):
    steps = [step for step in report_of(records)["findings"][0]["fix"] if step.get("run_on") == "node1"]
    assert not any(step["disruptive"] for step in steps)
    return [re.fullmatch(r"ip route replace (\S+) dev eth2 src \S+", step["command"])[1] for step in steps]


def test_overlapping_masks_get_routes_that_leave_out_the_client():
    records = recorded("management-mask-covers-a-rail")
    assert routes_added(records) == ["198.51.100.128/26"]
    inside = change(records, "*.snapshot.host.ssh_client", "198.51.100.140")
    assert routes_added(inside) == ["198.51.100.129/32", "198.51.100.130/32"]


def test_addresses_that_need_too_many_routes_are_left_to_renumbering(monkeypatch):
    monkeypatch.setattr(routes, "_MAX_NEW_ROUTES", 1)
    [step] = report_of(recorded("rail-and-management-in-one-subnet"))["findings"][0]["fix"]
    assert "renumber the rail" in step["text"]


def test_the_session_is_known_under_sudo():
    host = recorded("rail-and-management-in-one-subnet")["node1"].snapshot.host
    assert (host.uid, host.ssh_address, host.ssh_client) == (0, "198.51.100.1", "198.51.100.254")
