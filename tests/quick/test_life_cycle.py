"""One cluster of three nodes is provisioned, validated, broken, fixed and cleaned. The tests run in this order."""

import json

import pytest

from lab.cluster import ADMIN_USER
from lab.namespaces import LightCluster
from tests.support.drivers import etc_digest
from tests.support.removal import remove, snapshot
from tests.support.runs import (
    apply_fixes,
    blamed,
    in_three_states,
    play,
    play_tasks,
    probe_processes,
    provision,
    statuses,
    validate,
)

NO_LOAD = {"fabric_load": "none"}


@pytest.fixture(scope="module")
def bare():
    with LightCluster(3) as cluster:
        cluster.write_inventory(ansible_user=ADMIN_USER)
        cluster.stdout_callback = None
        cluster.original = snapshot(cluster, "node1")
        yield cluster


@pytest.fixture(scope="module")
def cluster(bare):
    bare.untouched = etc_digest(bare)
    bare.dry_run = play(bare, "site.yml", "--check", "--diff")
    bare.after_dry_run = etc_digest(bare)
    bare.first_run = provision(bare, "--diff")
    return bare


def diff_lines(run):
    return sorted(line for line in run.output.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---", ""))


def test_check_mode_changes_nothing_and_shows_what_the_real_run_does(cluster):
    assert cluster.dry_run.ok
    assert cluster.dry_run.recap("changed") == set(cluster.nodes)
    assert cluster.dry_run.output.count("changed: [node1, node2, node3]") == cluster.dry_run.output.count("changed: [")
    assert cluster.after_dry_run == cluster.untouched
    assert "+NCCL_SOCKET_IFNAME==eth1,eth2" in diff_lines(cluster.first_run)
    assert diff_lines(cluster.dry_run) == diff_lines(cluster.first_run)


def test_a_second_run_changes_nothing_and_passes_with_gloo(cluster):
    run = play(cluster, "site.yml")
    assert (run.ok, run.recap("changed"), run.report["findings"]) == (True, set(), [])
    assert statuses(run.report) == {
        **dict.fromkeys(("node", "names", "environment", "tcp", "cabling", "loss"), "passed"),
        **dict.fromkeys(("bandwidth", "allreduce"), "passed"),
        **dict.fromkeys(("gpu", "rdma_cm", "verbs"), "not_applicable"),
    }
    assert "gloo: correct values on 3 ranks" in run.output
    assert cluster.each(lambda node: probe_processes(cluster, node)) == ["", "", ""]


def test_a_fault_is_named_and_its_printed_fix_works(cluster):
    cluster.sh("node2", "ip route del 203.0.113.0/24")
    broken = validate(cluster, **NO_LOAD)
    assert blamed(broken.report) == {"route-missing": "node2"}
    assert broken.output.count("route-missing  node2") == 1
    assert "FAILED!" not in broken.output
    assert broken.output.splitlines()[-4] == "Verdict: FAIL"
    assert apply_fixes(cluster, broken.report)

    # This has all that adds to a pass: discovered rails, a history, and a warning of each node's Python.
    cluster.write_inventory(ansible_user=ADMIN_USER, ansible_python_interpreter=None, fabric_networks=None)
    try:
        fixed = validate(cluster, fabric_history_dir=str(cluster.directory / "history"))
    finally:
        cluster.write_inventory(ansible_user=ADMIN_USER)
    assert fixed.ok
    assert all(text in fixed.output for text in ("Discovered for", "Archived: ", "discovered Python", "report.html"))
    assert len(fixed.output.splitlines()) <= 30


def test_every_host_has_the_result_after_a_failure_is_rescued(cluster):
    result = "{{ fabric_result.verdict }} {{ ansible_facts.fabric_result.blamed_hosts | join }}"
    validation = {"import_role": {"name": "railyard.fabric.validate"}, "vars": NO_LOAD}
    tasks = [
        {"block": [validation], "rescue": [{"debug": {"msg": "rescued " + result}}]},
        {"debug": {"msg": "afterwards " + result}},
    ]
    cluster.sh("node1", "ip route del 203.0.113.0/24")
    try:
        path = cluster.directory / "rescues.yml"
        path.write_text(json.dumps([{"hosts": "fabric", "gather_facts": False, "tasks": tasks}]))
        done = cluster.play(path)
    finally:
        cluster.sh("node1", "ip route add 203.0.113.0/24 dev eth2 proto kernel src 203.0.113.1")
    assert done.returncode == 0, done.stdout
    assert 'ok: [node1] => {\n    "msg": "rescued fail node1"' in done.stdout
    assert 'ok: [node1, node2, node3] => {\n    "msg": "afterwards fail node1"' in done.stdout


def test_a_check_module(cluster):
    proved = {"assert": {"that": "result.status == 'passed' and result is not changed"}}
    assert play_tasks(cluster, [*in_three_states("allreduce_check"), proved], become=True).ok


def test_preflight_names_a_rank_that_is_given_twice(cluster):
    command = "torchrun --nnodes 3 --nproc_per_node 1 --master_addr node1 --node_rank {} train.py"
    launch = {node: command.format(rank) for node, rank in zip(cluster.nodes, (0, 1, 1), strict=True)}
    assert blamed(play(cluster, "playbooks/preflight.yml", fabric_launch=launch).report) == {"rank-layout": "node3"}


def test_removal_restores_the_node(cluster):
    remove(cluster)
    assert snapshot(cluster, "node1") == cluster.original
