"""nccl-tests under a real mpirun and a real Slurm. The GPUs and all_reduce_perf are synthetic."""

import re

import pytest

from lab import slurm
from lab.cluster import JOB_USER
from lab.packages import install_open_mpi
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import blamed, play, statuses, validate
from tests.support.synthetic_gpus import fake_gpus, install_all_reduce_perf

SETTINGS = {
    "fabric_nccl_tests": {
        "launcher": "mpirun",
        "options": "--mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1",
    },
    "fabric_job_python": "/usr/bin/python3",
    "fabric_job_env": {"NCCL_SOCKET_IFNAME": "eth2"},
    "fabric_min_busbw_gbytes_s": 10,
    "fabric_skip_checks": ["tcp", "bandwidth"],
}
SRUN = {"launcher": "srun", "options": "--mpi=pmix"}
OVER_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_mpi_yield_when_idle": "1"}
UNDER_SLURM = {"fabric_nccl_tests": SRUN, "fabric_job_env": {**SETTINGS["fabric_job_env"], **OVER_TCP}}


@pytest.fixture(scope="module")
def site():
    with provisioned_namespaces(3) as cluster:
        cluster.write_inventory(**SETTINGS)
        key = cluster.sh("node1", "ssh-keygen -q -t ed25519 -N '' -f /run/job; cat /run/job")
        public = cluster.sh("node1", "cat /run/job.pub")

        def prepare(node):
            install_open_mpi(cluster, node)
            fake_gpus(cluster, node)
            install_all_reduce_perf(cluster, node)
            cluster.sh(node, "cat >> /run/sshd/lab_key.pub", stdin=public)
            trust = "umask 77; mkdir .ssh; echo StrictHostKeyChecking no > .ssh/config; cat > .ssh/id_ed25519"
            cluster.sh(node, trust, user=JOB_USER, stdin=key)

        cluster.each(prepare)
        slurm.start(cluster)
        yield cluster


@pytest.mark.parametrize("variables", [{}, pytest.param(UNDER_SLURM, marks=pytest.mark.long)], ids=["mpirun", "srun"])
def test_a_healthy_site_passes_without_torch_and_keeps_no_process(site, variables):
    run = validate(site, **variables)
    assert run.ok
    (group,) = run.report["measurements"]["allreduce"]
    assert (group["tool"], group["nodes"], group["ranks"]) == ("nccl-tests", site.nodes, 6)
    assert group["sizes"][-1]["bytes"] == 1 << 30
    assert group["sizes"][-1]["busbw_gbytes_s"] == pytest.approx(20, rel=0.01)
    way = {"transport": "NET/Socket", "devices": ["eth2"], "gpudirect": False, "ranks": [4, 5]}
    assert group["transports"]["node3"] == [way]
    assert [site.ssh(node, "pgrep 'mpirun|orted|srun|all_reduce'").stdout for node in site.nodes] == ["", "", ""]


def validate_with_fault_on_node2(site, fault, variables):
    site.sh("node2", f"echo {fault} > /srv/fault")
    try:
        return validate(site, **variables)
    finally:
        site.sh("node2", "rm -f /srv/fault /tmp/crashed")
        # Slurm keeps a crashed step for some seconds, in which the next run would find the node busy.
        site.each(lambda node: site.sh(node, "timeout 30 sh -c 'while pgrep -x slurmstepd; do sleep 0.5; done'"))


@pytest.mark.parametrize("variables", [{}, UNDER_SLURM], ids=["mpirun", "srun"])
@pytest.mark.long
def test_a_rank_that_crashes_once_at_start_fails_no_node(site, variables):
    run = validate_with_fault_on_node2(site, "segfault-once", variables)
    assert (run.report["verdict"], blamed(run.report)) == ("pass", {"launcher-intermittent?": "node2"})
    assert "Segmentation fault" in run.output


@pytest.mark.parametrize(
    ("fault", "variables", "code", "words"),
    [
        ("slow", UNDER_SLURM, "allreduce-slow", "requires 10 GB/s"),
        ("crash", {}, "allreduce-failed", "uncorrectable ECC error"),
        ("segfault", UNDER_SLURM, "allreduce-failed", "Segmentation fault"),
    ],
    ids=["slow-under-srun", "crash-under-mpirun", "segfault-under-srun"],
)
@pytest.mark.long
def test_the_node_is_found(site, fault, variables, code, words):
    run = validate_with_fault_on_node2(site, fault, variables)
    assert blamed(run.report, "error") == {code: "node2"}
    assert "The fault follows node2" in run.output
    assert words in run.output


def test_nodes_that_slurm_does_not_grant_are_not_blamed(site):
    run = validate(site, fabric_nccl_tests={**SRUN, "options": "--partition=none"})
    assert (run.report["verdict"], statuses(run.report)["allreduce"]) == ("incomplete", "not_run")
    assert "Invalid partition name" in run.output


@pytest.mark.long
@pytest.mark.parametrize("variables", [{}, UNDER_SLURM], ids=["mpirun", "srun"])
def test_a_soak_starts_it_again_and_again(site, variables):
    run = play(site, "playbooks/accept.yml", fabric_soak="30s", **variables)
    assert (run.report["findings"], statuses(run.report)["soak"]) == ([], "passed")
    assert int(re.search(r"nccl: correct values in (\d+) repeats", run.output)[1]) > 1


@pytest.mark.long
def test_mpiruns_ranks_get_a_variable_that_only_the_login_profile_sets(site):
    site.each(lambda node: site.sh(node, "echo export NCCL_SOCKET_IFNAME=eth2 > /etc/profile.d/site.sh"))
    try:
        (group,) = validate(site, fabric_job_env={}).report["measurements"]["allreduce"]
    finally:
        site.each(lambda node: site.sh(node, "rm /etc/profile.d/site.sh"))
    assert [group["transports"][node][0]["devices"] for node in site.nodes] == [["eth2"]] * 3
