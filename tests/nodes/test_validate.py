"""How validation runs: who it tests as, what it leaves behind, and how it ends when things go wrong."""

import base64
import json
import re

from lab.cluster import ADMIN_USER, JOB_USER
from tests.support.runs import NEW_FILES, blamed, in_three_states, play, play_tasks, probe_processes, statuses, validate
from tests.support.synthetic_gpus import fake_gpus

NO_LOAD = {"fabric_load": "none"}


def test_without_root_with_one_fork_and_nothing_left_behind(cluster):
    cluster.write_inventory(
        ansible_user=JOB_USER, fabric_job_user=None, fabric_networks=None, ansible_python_interpreter=None
    )
    noisy = "echo Welcome; echo oops >&2; printf 'no newline'\n"
    cluster.each(lambda node: cluster.sh(node, "cat > /etc/profile.d/noise.sh; touch /run/mark", stdin=noisy))
    run = validate(cluster, "--forks", "1", fabric_job_env={"API_TOKEN": "s3cr3t", "NCCL_X_TOKEN": "s3cr3t"})
    assert run.ok
    assert statuses(run.report)["allreduce"] == "passed"
    assert {node["job_user"] for node in run.report["nodes"]} == {JOB_USER}
    assert 'fabric_networks: ["192.0.2.0/24", "203.0.113.0/24"]' in run.output
    assert "s3cr3t" not in run.output + "".join(path.read_text() for path in cluster.reports.iterdir())
    for node in cluster.nodes:
        assert probe_processes(cluster, node) == ""
        assert cluster.sh(node, NEW_FILES) == ""


def test_become_does_not_make_root_the_jobs_user(cluster):
    cluster.write_inventory(
        {"node2": {"fabric_job_user": JOB_USER}, "node3": {"ansible_become": True}},
        ansible_user=None,
        ansible_ssh_common_args=f"-o User={ADMIN_USER} -F {cluster.ssh_config}",
        fabric_job_user=None,
    )
    run = validate(cluster, **NO_LOAD)
    assert [node["job_user"] for node in run.report["nodes"]] == [ADMIN_USER, JOB_USER, ADMIN_USER]


def test_an_unreachable_first_node_does_not_stop_the_others(cluster):
    cluster.switch.ip("link set mgmt-1 down")
    cluster.disconnect()
    for playbook, options in (("playbooks/validate.yml", []), ("site.yml", ["--skip-tags", "drivers,hosts,env"])):
        run = play(cluster, playbook, *options, ansible_ssh_timeout=3)
        assert blamed(run.report) == {"node-unreachable": "node1"}
        assert [node["status"] for node in run.report["nodes"]] == ["unfit", "fit", "fit"]
        assert statuses(run.report)["allreduce"] == "passed"


def test_a_node_alone_in_its_run_is_not_proved(cluster):
    run = validate(cluster, "--limit", "node1", **NO_LOAD)
    assert (run.report["verdict"], statuses(run.report)["tcp"]) == ("incomplete", "not_run")
    assert run.report["left_out"] == ["node2", "node3"]

    assert cluster.play("site.yml", fabric_depth="deep").returncode
    assert not (cluster.reports / "report.json").exists()


def test_gpus_that_nccl_did_not_prove_are_not_a_pass_and_busy_ones_are_left_alone(cluster):
    fake_gpus(cluster, "node1")
    fake_gpus(cluster, "node2")
    fake_gpus(cluster, "node3", users="4242")
    run = validate(cluster)
    assert run.report["verdict"] == "incomplete"
    assert run.recap("failed") == {"node1", "node2"}
    reason = run.report["checks"][-1]["reason"]
    assert "gloo: correct values on 2 ranks" in reason
    assert "node1 and node2: nccl: no libnccl or torch with CUDA" in reason
    assert "node3: busy with GPU process 4242" in reason


def test_modules_in_someone_elses_playbook(cluster):
    cluster.sh("node3", "hostname nowhere; sed -i /GLOO/d /etc/environment /etc/profile.d/railyard.sh")
    show = {"debug": {"msg": "{{ ansible_facts.railyard | to_json | b64encode }}"}, "run_once": True}
    proved = {"assert": {"that": "result.status == 'passed' and result is not changed"}}
    tasks = [{"railyard.fabric.fabric_facts": {}}, show, *in_three_states("allreduce_check"), proved]
    run = play_tasks(cluster, tasks, "--forks", "1")
    assert run.recap("failed") == {"node3"}
    assert not run.recap("changed")
    assert "hostname-not-local" in run.output
    assert "site.yml --tags hosts" in run.output

    facts = json.loads(base64.b64decode(re.search(r'"msg": "(\S+)"', run.output)[1]))
    assert facts["user"] == JOB_USER
    assert facts["names"] == {"hostname": "node1", "fqdn": "node1", "addresses": ["192.0.2.1"]}
    assert facts["interfaces"]["eth2"]["mtu"] == 4200
    rail = {"label": "eth2", "interface": "eth2", "ip": "203.0.113.1", "prefix_length": 24, "leaves_by": None}
    assert rail in facts["addresses"]
    assert ("192.0.2.0/24", "eth1") in [(route["destination"], route["interface"]) for route in facts["routes"]]
    assert facts["environment"] == {"GLOO_SOCKET_IFNAME": "eth1"}
    assert (
        facts["limits"]["memlock_bytes"]["soft"] == int(cluster.sh("node1", f"su -l {JOB_USER} -c 'ulimit -l'")) << 10
    )
    assert facts["torch"]["version"].startswith("2.13.0")
