"""The RDMA modules alone, in someone else's playbook."""

import pytest

from tests.support.runs import in_three_states, play_tasks, probe_processes

PASSED = {"assert": {"that": "result.status == 'passed' and result is not changed"}}


@pytest.mark.long
def test_rdma_cm_check_in_one_task(vms):
    vms.sh("node3", "ip route add 203.0.113.0/25 via 198.51.100.1")
    probe = {
        "railyard.fabric.rdma_cm_check": {"peers": ["192.0.2.1", "203.0.113.1", "192.0.2.2"]},
        "register": "result",
    }
    run = play_tasks(vms, [probe, PASSED])
    assert run.recap("failed") == {"node3"}
    assert "ADDR_ERROR (-19, no such device)" in run.output
    assert "ip route del 203.0.113.0/25 via 198.51.100.1 dev eth0" in run.output


@pytest.mark.long
def test_verbs_check_with_one_fork(vms):
    vms.sh("node2", "echo 'trainer - memlock 64' > /etc/security/limits.d/site.conf")
    run = play_tasks(vms, [*in_three_states("verbs_check"), PASSED], "--forks", "1")
    assert run.recap("failed") == {"node2"}
    assert "memlock-low" in run.output
    assert not any(probe_processes(vms, node) for node in vms.nodes)


def test_facts_and_rdma_cm_without_mitogen(vms):
    gid = {"index": 1, "value": "::ffff:192.0.2.1", "roce_version": 2, "interface": "eth1"}
    port = "ansible_facts.railyard.ports[0]"
    seen = {"assert": {"that": [f"{port}.device == 'rxe0'", f"{port}.state == 'ACTIVE'", f"{port}.gids[1] == gid"]}}
    facts = [{"railyard.fabric.fabric_facts": {}}, {**seen, "vars": {"gid": gid}}]
    tasks = [{"block": facts, "when": "inventory_hostname == 'node1'"}, *in_three_states("rdma_cm_check"), PASSED]
    run = play_tasks(vms, tasks, "--limit", "node1,node2", strategy="linear")
    assert run.ok
