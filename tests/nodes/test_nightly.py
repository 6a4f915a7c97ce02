"""Runs that follow one another, runs beside other work, and runs at once."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.cluster import ADMIN_USER
from lab.software import oldest_ansible
from tests.support.runs import blamed, probe_processes, statuses, validate

ONLY_BANDWIDTH = {"fabric_skip_checks": ["allreduce"], "validate_bandwidth_duration": 0.2}
SHOW_STATS = {"ANSIBLE_SHOW_CUSTOM_STATS": "1"}
WAIVER = {"code": "mtu-mismatch", "hosts": "node3", "reason": "Ticket 41", "expires": "2999-01-01"}


def summary(run):
    return json.loads(re.search(r"RUN: (.*)", run.output)[1])["railyard"]


def finding_states(run):
    return {finding["code"]: finding["history"]["state"] for finding in run.report["findings"]}


def listed(run, kind):
    return {item["code"]: item["hosts"] for item in run.report["changes"][kind]}


def test_healthy_broken_still_broken_and_fixed_with_the_history_on_another_host(cluster):
    cluster.write_inventory(fabric_load="none", fabric_history_host="keeper", fabric_history_dir="~/fabric history")
    inventory = json.loads(cluster.inventory.read_text())
    login = {"ansible_host": "node2", "ansible_user": ADMIN_USER, "ansible_ssh_common_args": f"-F {cluster.ssh_config}"}
    cluster.inventory.write_text(json.dumps({**inventory, "others": {"hosts": {"keeper": login}}}))
    directory = f"/home/{ADMIN_USER}/'fabric history'"

    healthy = validate(cluster)
    assert (healthy.ok, healthy.report["findings"], healthy.report["changes"]["previous_run"]) == (True, [], None)

    cluster.sh("node3", "ip link set eth2 mtu 1500")
    cluster.switch.sh("ip link set rail0-1 down; ip link set rail0-1 up")
    broken = validate(cluster, environment=SHOW_STATS)
    assert blamed(broken.report) == {"mtu-mismatch": "node3", "link-flapping?": "node1"}
    assert finding_states(broken) == {"mtu-mismatch": "new", "link-flapping": "new"}
    assert "Since the last run, eth1 on node1 lost its link: carrier_down_count +1." in broken.output
    assert "Drift: on node3, the MTU on rail1 was 4200 and is 1500." in broken.output
    assert broken.report["changes"]["previous_run"] == healthy.report["finished_at"]
    assert summary(broken).items() >= {"verdict": "fail", "blamed_hosts": ["node3"], "history": "ok"}.items()

    still = validate(cluster, environment={"PATH": f"{oldest_ansible()}:{os.environ['PATH']}", **SHOW_STATS})
    assert (still.ok, finding_states(still), still.report["changes"]["drift"]) == (False, {"mtu-mismatch": "open"}, [])
    assert (summary(still)["blamed_hosts"], summary(still)["counts"]["new"]) == (["node3"], 0)
    assert still.report["findings"][0]["history"]["since"] == broken.report["finished_at"]
    assert listed(still, "resolved") == {"link-flapping": ["node1"]}

    waived = validate(cluster, fabric_waivers=[WAIVER])
    assert (waived.ok, finding_states(waived)) == (True, {"mtu-mismatch": "open"})
    assert "WAIVED  mtu-mismatch  node3" in waived.output

    cluster.sh("node3", "ip link set eth2 mtu 4200")
    part = validate(cluster, "--limit", "node1,node2", fabric_history_runs=1)
    assert (listed(part, "resolved"), listed(part, "not_retested")) == ({}, {"mtu-mismatch": ["node3"]})
    assert "This run saw only part of the cluster" in part.output
    assert json.loads(cluster.sh("node2", f"cat {directory}/latest/report.json")) == waived.report

    fixed = validate(cluster, fabric_history_runs=2)
    assert (fixed.ok, fixed.report["findings"], listed(fixed, "resolved")) == (True, [], {"mtu-mismatch": ["node3"]})
    assert "Resolved: mtu-mismatch on node3" in fixed.output
    assert json.loads(cluster.sh("node2", f"cat {directory}/latest/report.json")) == fixed.report
    assert len(cluster.sh("node2", f"ls {directory}/runs").split()) == 2


def job_from_look(cluster, node, number):
    """A synthetic nvidia-smi with no GPU, which shows someone's process from that look on."""
    script = f"""#!/bin/sh
case "$1" in --query-compute*) echo >> /run/looks; [ $(wc -l < /run/looks) -lt {number} ] || echo 4242;; esac
"""
    cluster.sh(node, "cat > /usr/local/bin/nvidia-smi; chmod 755 /usr/local/bin/nvidia-smi", stdin=script)


@pytest.mark.long
def test_two_runs_at_once_and_then_a_job_that_starts_during_a_run(cluster):
    history = cluster.directory / "history"
    cluster.write_inventory(fabric_history_dir=str(history), **ONLY_BANDWIDTH)

    def run_apart(name):
        directory = cluster.directory / name
        own = {"ANSIBLE_SSH_CONTROL_PATH_DIR": str(cluster.directory / f"c{name}")}
        done = cluster.play("playbooks/validate.yml", environment=own, fabric_report_dir=str(directory))
        assert done.returncode == 0, done.stdout
        return json.loads((directory / "report.json").read_text())

    with ThreadPoolExecutor() as pool:
        both = list(pool.map(run_apart, "ab"))
    loaded = [{pair["to"] for pair in report["measurements"]["bandwidth"]} for report in both]
    assert any(loaded)
    assert not loaded[0] & loaded[1]
    assert any(node.get("deferred") == "busy with another validation" for report in both for node in report["nodes"])
    assert [report["changes"]["previous_run"] for report in both].count(None) == 1
    assert len(list((history / "runs").iterdir())) == 2

    # The looks are: two for the snapshot, one after the paths, and one as the all-reduce is about to start.
    proved = next(node for report in both for node in report["nodes"] if node["status"] == "fit")
    job_from_look(cluster, proved["name"], 4)
    run = validate(cluster, fabric_skip_checks=["bandwidth"])
    assert (run.ok, statuses(run.report)["allreduce"]) == (True, "passed")
    record = json.loads((cluster.reports / "observations.json").read_text())["observations"]["records"][proved["name"]]
    assert record["busy_at"] == "start_allreduce"
    busy = next(node for node in run.report["nodes"] if node["name"] == proved["name"])
    assert (busy["status"], busy["deferred"]) == ("untested", "busy with GPU process 4242")
    assert busy["last_proved_at"] == proved["last_proved_at"]
    assert re.search(rf"Deferred: .*{proved['name']}.*, last passed under load \d{{4}}-", run.output)
    assert set(run.report["measurements"]["allreduce"][0]["nodes"]) == set(cluster.nodes) - {proved["name"]}
    assert not any(probe_processes(cluster, node) for node in cluster.nodes)
