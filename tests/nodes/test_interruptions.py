"""The controller or a node dies in the middle of a run."""

import pytest

from lab import host
from lab.host import wait_until
from lab.namespaces import NamespaceCluster
from tests.support.controller import Controller
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import NEW_FILES, blamed, probe_processes, provision, statuses, validate

VALIDATE = "playbooks/validate.yml"
STAGES = (
    "Observe the node",
    "Open the listeners",
    "Start probing the rails",
    "Collect the probe results",
    "Start measuring bandwidth",
    "Collect the bandwidth results",
    "Start the all-reduce",
    "Collect the all-reduce results",
    "Stop the probes",
)
LISTENERS = "ss -Hltn 'not sport 22'"


def supervisors(cluster, node):
    return set(cluster.sh(node, "grep -o '@railyard-[0-9a-f]*-[0-9]*-.*' /proc/net/unix || true").split())


def wait_for_nothing_left(cluster, controller, seconds):
    def left():
        on_nodes = (probe_processes(cluster, node) + cluster.sh(node, LISTENERS) for node in cluster.nodes)
        return "".join([*on_nodes, *map(str, controller.temporary.iterdir())])

    wait_until(lambda: not left(), seconds, left)


@pytest.mark.long
def test_the_run_after_one_killed_at_any_stage_is_clean():
    with provisioned_namespaces(2) as cluster:
        cluster.each(lambda node: cluster.sh(node, "touch /run/mark"))
        before = set()
        for stage in STAGES:
            with Controller(cluster, VALIDATE) as controller:
                controller.read_until(stage, "ok: [")
            now = supervisors(cluster, "node1") | supervisors(cluster, "node2")
            assert not now & before
            assert now or stage == STAGES[-1]
            before = now
        with Controller(cluster, VALIDATE) as controller:
            controller.read_until("Collect the probe results", "Start measuring")
        run = validate(cluster)
        assert [node["status"] for node in run.report["nodes"]] == ["fit", "fit"]
        wait_for_nothing_left(cluster, controller, 5)
        assert cluster.each(lambda node: cluster.sh(node, NEW_FILES)) == ["", ""]


@pytest.mark.parametrize("stage", ["Open the listeners", pytest.param("Start the all-reduce", marks=pytest.mark.long)])
def test_with_no_further_run_all_ends_at_its_deadline(cluster, stage):
    timeouts = {"validate_lease": 4, "validate_startup_timeout": 10, "validate_allreduce_timeout": 5}
    with Controller(cluster, VALIDATE, **timeouts) as controller:
        controller.read_until(stage, "ok: [")
    assert any(cluster.each(lambda node: cluster.sh(node, LISTENERS)))
    wait_for_nothing_left(cluster, controller, 120)


@pytest.mark.parametrize(
    ("stage", "victim"),
    [
        ("Collect the probe results", "node"),
        pytest.param("Collect the bandwidth results", "supervisor", marks=pytest.mark.long),
        pytest.param("Collect the all-reduce results", "node", marks=pytest.mark.long),
    ],
)
def test_a_node_that_dies_in_mid_probe_is_blamed_alone(cluster, stage, victim):
    timeouts = {"validate_startup_timeout": 15, "validate_allreduce_timeout": 10, "validate_bandwidth_duration": 1}
    with Controller(cluster, VALIDATE, ansible_ssh_timeout=3, **timeouts) as controller:
        controller.read_until("Plan the next round")
        supervisor = cluster.sh("node3", "pgrep --oldest --full 'railyard[:]'")
        controller.read_until(stage)
        if victim == "node":
            host.kill(cluster.directory / "node3.pid")
            cluster.nodes.remove("node3")
        else:
            cluster.sh("node3", f"kill -KILL {supervisor}")
        report = controller.finish()
    assert blamed(report) == {"node-unreachable": "node3"}
    assert "failed" not in {status for check, status in statuses(report).items() if check != "node"}
    wait_for_nothing_left(cluster, controller, 10)


@pytest.mark.long
def test_provisioning_that_is_killed_twice_ends_as_if_it_never_was():
    def files(node):
        return nodes.sh(node, "cd /etc; find . -type f -newer /run/mark -exec sha256sum {} + | sort -k2").splitlines()

    with NamespaceCluster(1) as nodes:
        nodes.sh("node1", "touch /run/mark")
        provision(nodes)
        whole = files("node1")
    with NamespaceCluster(1) as nodes:
        nodes.sh("node1", "touch /run/mark")
        for _time in range(2):
            with Controller(nodes, "playbooks/provision.yml") as controller:
                controller.read_until("changed: [", "TASK [")
            assert set() < set(files("node1")) <= set(whole)
        provision(nodes)
        assert files("node1") == whole
