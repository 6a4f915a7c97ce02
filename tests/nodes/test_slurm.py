"""Validation by an ordinary user with no inventory, and inside the steps of a real Slurm. node1 is the login node."""

import json

import pytest

from lab import slurm
from lab.cluster import JOB_USER
from lab.host import wait_until
from lab.software import JOB_PYTHON
from tests.support import login_node
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import NEW_FILES, blamed, probe_processes, statuses, validate

VALIDATE = "ansible-playbook playbooks/validate.yml -e validate_bandwidth_duration=0.2"
IN_STEP = "-e fabric_job_context=srun"


@pytest.fixture(scope="module")
def site():
    with provisioned_namespaces(3) as cluster:
        slurm.start(cluster)
        login_node.set_up(cluster, "node1")
        yield cluster


def assert_nothing_is_left(cluster):
    def left():
        return cluster.sh("node1", "squeue --noheader") + "".join(probe_processes(cluster, n) for n in cluster.nodes)

    wait_until(lambda: not left(), 30, left)


def test_inside_an_allocation_the_probes_get_what_the_submitter_has(site):
    # The nodes' logins allow fewer files than the submitter has, and set a variable that no Slurm job would see.
    logins = "printf 'ulimit -n 300\\nexport NCCL_SOCKET_IFNAME=nowhere\\n' > /etc/profile.d/site.sh; touch /run/mark"
    site.each(lambda node: site.sh(node, logins), ["node2", "node3"])
    command = f"{VALIDATE} -i slurm {IN_STEP} -e fabric_job_python={JOB_PYTHON}"
    run = login_node.run(site, "node1", f"ulimit -S -n 400; NCCL_DEBUG=WARN salloc -w 'gpu[2-3]' {command}")
    written = [site.sh(node, f"{NEW_FILES}; rm /etc/profile.d/site.sh") for node in ("node2", "node3")]
    assert run.ok
    assert written == ["", ""]
    assert blamed(run.report) == {"nofile-low?": "gpu2 gpu3"}
    assert "the controller's `ulimit -n` of 400" in run.output
    assert "ulimit -S -n hard" in run.output
    assert statuses(run.report).items() >= {"tcp": "passed", "bandwidth": "passed", "allreduce": "passed"}.items()
    assert 'fabric_networks: ["192.0.2.0/24", "203.0.113.0/24"]' in run.output
    assert f"-i slurm -e validate_bandwidth_duration=0.2 {IN_STEP}" in run.report["validate_command"]

    saved = json.loads(site.sh("node1", "cat /srv/railyard/reports/observations.json"))
    jobs = [record["snapshot"]["job"] for record in saved["observations"]["records"].values()]
    assert [(job["user"], job["open_files"]["soft"], job["environment"]["NCCL_DEBUG"]) for job in jobs] == [
        (JOB_USER, 400, "WARN")
    ] * 2
    assert jobs[0]["slurm_job"] == jobs[1]["slurm_job"] is not None
    assert_nothing_is_left(site)


def test_a_hostfile_needs_no_root(site):
    hostfile = r"printf '\357\273\277# mine\r\nnode2\tslots=8\r\n\r\nnode3 slots=8\r\n' > hostfile"
    run = login_node.run(site, "node1", f"{hostfile}; {VALIDATE} -i hostfile -e fabric_load=none")
    assert run.ok
    assert run.report["findings"] == []
    assert [(node["name"], node["status"], node["job_user"]) for node in run.report["nodes"]] == [
        (name, "fit", JOB_USER) for name in ("node2", "node3")
    ]


def test_outside_an_allocation_a_busy_or_drained_node_is_untested(site):
    site.sh("node1", "scontrol update NodeName=gpu2 State=DRAIN Reason='bad cable'; salloc --no-shell -w gpu3")
    run = validate(site, fabric_job_context="srun", fabric_job_srun_options="--immediate=2", fabric_load="none")
    site.sh("node1", "scontrol update NodeName=gpu2 State=RESUME; scancel --user root")
    assert (run.report["verdict"], run.report["findings"]) == ("incomplete", [])
    node = run.report["checks"][0]
    assert (node["coverage"]["tested"], node["not_run_on"]) == (1, ["node2", "node3"])
    assert "node2: Slurm did not grant gpu2 in time (drained, bad cable)" in node["reason"]
    assert "node3: Slurm did not grant gpu3 in time (mixed)" in node["reason"]
    assert_nothing_is_left(site)


@pytest.mark.long
def test_an_allocation_ends_with_the_lease(site):
    playbook = site.directory / "abandoned.yml"
    tasks = [{"railyard.fabric.allreduce_check": {"state": "prepared", "lease": 3}}]
    playbook.write_text(json.dumps([{"hosts": "node1", "gather_facts": False, "tasks": tasks}]))
    assert site.play(playbook, fabric_job_context="srun").returncode == 0
    assert site.sh("node1", "squeue --noheader --format='%j %u %N %l'").split() == [
        "railyard",
        JOB_USER,
        "gpu1",
        "30:00",
    ]
    assert_nothing_is_left(site)
