"""Real NCCL on emulated GPUs: whose library runs, what it leaves behind, and what its logs tell."""

import json
import re

import pytest

from lab import gpus
from lab.software import NCCL_RELEASES, NEWEST_NCCL, OLDER_NCCL, cuda_torch, libnccl_path
from tests.faults.judge import keep_log
from tests.support.plain_jobs import Job, run_job
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import blamed, in_three_states, play, play_tasks, provision, validate

NO_TORCH = {"fabric_job_python": None, "fabric_skip_checks": ["bandwidth"]}


@pytest.fixture
def pair():
    with provisioned_namespaces(2) as cluster:
        yield cluster


def allreduce_line(run):
    return run.report["checks"][-1]["reason"]


def test_a_gpu_that_fails_during_the_run_fails_that_run(pair):
    gpus.install(pair)
    after_the_first_reading = f'/usr/bin/nvidia-smi "$@" || exit; [ "$1" != -q ] || {gpus.set_health("ecc")}'
    script = "cat > /usr/local/bin/nvidia-smi; chmod 755 /usr/local/bin/nvidia-smi"
    pair.sh("node2", script, stdin=f"#!/bin/sh\n{after_the_first_reading}\n")
    pair.write_inventory(**NO_TORCH)
    run = validate(pair)
    assert blamed(run.report) == {"gpu-unhealthy": "node2"}
    assert "This began during the run's load tests." in run.output


def test_the_wheel_alone_takes_gpu_nodes_to_a_pass(pair):
    gpus.install(pair, nccl=None)
    wheels = str(libnccl_path(OLDER_NCCL).parents[3])
    pip = {"allreduce_runtime_pip_options": ["--no-index", "--find-links", wheels]}
    pair.write_inventory(**NO_TORCH, **pip)
    without = validate(pair)
    assert without.report["verdict"] == "incomplete"
    assert "allreduce_runtime_requirements=nvidia-nccl-cu12" in allreduce_line(without)

    install = (
        "--tags",
        "runtime",
        "-e",
        "allreduce_runtime_install=true allreduce_runtime_requirements=nvidia-nccl-cu12",
    )
    assert provision(pair, *install).recap("changed")
    assert not provision(pair, *install).recap("changed")
    proved = validate(pair)
    assert proved.ok
    assert re.search(rf"nccl: correct values on 2 ranks, .* NCCL {OLDER_NCCL} \(/opt/railyard/", allreduce_line(proved))

    passed = {"assert": {"that": "result.status == 'passed' and 'nccl: correct values' in result | to_json"}}
    assert play_tasks(pair, [*in_three_states("allreduce_check"), passed]).ok
    assert pair.each(lambda node: pair.sh(node, "ls /dev/shm")) == ["", ""]


@pytest.mark.long
def test_a_rank_that_hangs_after_a_warning_quotes_it(pair):
    """NCCL warns of this size and carries on. Both nodes have it, since either may give up first."""
    gpus.install(pair, nccl=OLDER_NCCL)
    pair.sh("node2", gpus.break_gpus("hang"))
    pair.write_inventory(**NO_TORCH, fabric_job_env={"NCCL_WORK_FIFO_BYTES": "1000"}, validate_allreduce_timeout=10)
    run = validate(pair)
    assert list(blamed(run.report, "error")) == ["allreduce-failed"]
    assert "timed out after 10 s, and NCCL had logged: NCCL_WORK_FIFO_BYTES=1000 is being ignored" in run.output


def test_the_emulator_refuses_a_release_that_it_does_not_know(pair):
    gpus.install(pair, nccl=NCCL_RELEASES[0])
    outcome = run_job(pair, Job(nodes=("node1",)))
    assert outcome.verdict == "fails"
    assert f"NCCL {NCCL_RELEASES[0]} is not a release that it knows" in outcome.log


@pytest.mark.long
def test_what_nccl_prints_with_too_few_open_files(pair, pytestconfig):
    gpus.install(pair)
    outcome = run_job(pair, Job(nodes=("node1",), wrapper=("prlimit", "--nofile=10")))
    assert (outcome.verdict, "Too many open files" in outcome.log) == ("fails", True)
    if pytestconfig.getoption("--all-faults"):
        keep_log("few-open-files", outcome.log)


@pytest.mark.parametrize("release", [NEWEST_NCCL, pytest.param(OLDER_NCCL, marks=pytest.mark.long)])
def test_explain_names_ranks_that_overlap(pair, release, tmp_path, pytestconfig):
    """Each node counts its ranks up from its own number, as fairseq does from a pod's RANK."""
    gpus.install(pair, 2, release)
    job = Job(nodes=tuple(pair.nodes), gpus=2, ranks=(0, 1, 1, 2))
    log = run_job(pair, job).log
    assert "rank 1 of 4 ranks has already checked in" in log
    assert "Connection refused" in log
    if pytestconfig.getoption("--all-faults"):
        keep_log(f"ranks-overlap-{release}", log)

    (tmp_path / "job.log").write_text(log)
    variables = {"fabric_log": str(tmp_path / "job.log"), "fabric_report_dir": str(pair.reports)}
    report = play(pair, "playbooks/explain.yml", **variables).report
    assert blamed(report) == {"rank-layout": "node1"}
    assert report["findings"][0]["affected"] == ["node2"]
    assert "two processes have the same rank" in report["findings"][0]["summary"]


@pytest.mark.long
def test_torch_with_cuda_runs_its_own_nccl(cluster, pytestconfig):
    gpus.install(cluster, nccl=None)
    # torch has the CUDA runtime as a library of its own, whose place the emulator then takes.
    job = {"fabric_job_python": str(cuda_torch()), "fabric_job_env": {"LD_PRELOAD": "libcuda.so.1"}}
    cluster.write_inventory(**job, fabric_skip_checks=["bandwidth"])
    run = validate(cluster)
    assert run.ok
    assert re.search(r"gloo: correct values on 3 .*nccl: correct values on 3 .*the job's NCCL", allreduce_line(run))
    assert '"tool": "libnccl"' not in json.dumps(json.loads((cluster.reports / "observations.json").read_text()))
    assert cluster.each(lambda node: cluster.sh(node, "ls /dev/shm")) == ["", "", ""]

    cluster.sh("node2", gpus.break_gpus("wrong-sums"))
    assert blamed(validate(cluster).report) == {"allreduce-wrong-result": "node2"}

    cluster.sh("node2", gpus.break_gpus("hang"))
    hung = validate(cluster, validate_allreduce_timeout=10)
    assert blamed(hung.report) == {"allreduce-failed": "node2"}
    watchdog = re.search(r"Watchdog caught collective operation timeout.*", hung.output)[0]

    beyond = cluster.ssh("node1", f"LD_PRELOAD=libcuda.so.1 {cuda_torch()} -c 'import torch; torch.cuda.set_device(1)'")
    ordinal = re.search(r".*invalid device ordinal", beyond.stderr)[0]
    if pytestconfig.getoption("--all-faults"):
        keep_log("torch-with-cuda", f"{watchdog}\n{ordinal}\n")
