"""Why a pod does not run, from synthetic statuses and events, and what follows for the verdict."""

from dataclasses import replace

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import (
    NodeRecord,
    Observations,
    Problem,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.pods import NetworkAttachment, PodView
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.status import obstacle, why_ended
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.diagnose import pod_start
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support.synthetic import change, cluster, probed

GPU = "nvidia.com/gpu"
VIEW = PodView("run-0", "trainer", "image", resources={GPU: 8, "rdma/fabric": 1})
PLACED = {"type": "PodScheduled", "status": "True"}
NO_VICTIMS = "1 No preemption victims found for incoming pod, 2 Preemption is not helpful for scheduling."
NO_HELP = "3 Preemption is not helpful for scheduling."


def pod(*conditions, state=None, **status):
    containers = [{"name": "trainer", "state": state}] if state else []
    status |= {"conditions": list(conditions), "containerStatuses": containers}
    return {"metadata": {}, "spec": {"schedulerName": "volcano"}, "status": status}


def event(number, kind, reason):
    fields = {"type": kind, "reason": reason, "message": "details", "lastTimestamp": f"2026-01-01T00:00:0{number}Z"}
    return {"metadata": {"name": "run-0.1"}, **fields}


@pytest.mark.parametrize(
    ("lacking", "preemption", "fits", "kind"),
    [
        (GPU, NO_VICTIMS, None, "busy"),
        (GPU, NO_HELP, None, "pod"),
        (GPU, NO_HELP, True, "busy"),
        (GPU, NO_VICTIMS, False, "pod"),
        ("memory", NO_VICTIMS, None, "busy"),
        ("rdma/fabric", NO_VICTIMS, True, "busy"),
        ("rdma/fabric", NO_VICTIMS, None, "pod"),
    ],
)
def test_a_node_is_busy_only_if_others_have_what_would_do(lacking, preemption, fits, kind):
    message = f"0/3 nodes are available: 1 Insufficient {lacking}. preemption: 0/3 nodes are available: {preemption}"
    pending = pod({**PLACED, "status": "False", "message": message})

    assert obstacle(pending, replace(VIEW, fits_node=fits), []).problem.kind == kind


@pytest.mark.parametrize(
    ("events", "cause", "words"),
    [
        ([event(2, "Normal", "Pulling"), event(1, "Warning", "FailedMount")], "slow_start", "Pulling"),
        ([event(1, "Normal", "Pulling"), event(2, "Warning", "FailedMount")], "not_started", "FailedMount"),
        ([event(1, "Normal", "Pulling"), event(2, "Warning", "DNSConfigForming")], "slow_start", "Pulling"),
        ([], "slow_start", "its kubelet has not reported"),
    ],
)
def test_only_a_warning_that_is_the_latest_event_stops_the_wait(events, cause, words):
    problem, patience_s = obstacle(pod(PLACED), VIEW, events)

    assert (problem.cause, patience_s < 60) == (cause, cause == "not_started")
    assert words in problem.message


@pytest.mark.parametrize(
    ("state", "phase", "cause", "words"),
    [
        ({"waiting": {"reason": "ErrImageNeverPull"}}, "Pending", "not_pulled", "its container first: ErrImageNever"),
        ({"waiting": {"reason": "CreateContainerError"}}, "Pending", "not_started", "its container first: Create"),
        ({"running": {}}, "Pending", "slow_start", "it waits for its init container first"),
        ({"terminated": {"reason": "StartError", "exitCode": 128}}, "Failed", "not_started", "StartError (exit"),
    ],
)
def test_an_init_container_that_holds_up_the_pod_is_the_cause(state, phase, cause, words):
    first = [{"name": "first", "state": state}]
    held_up = pod(PLACED, state={"waiting": {"reason": "PodInitializing"}}, phase=phase, initContainerStatuses=first)

    problem = obstacle(held_up, VIEW, []).problem

    assert problem.cause == cause
    assert words in problem.message


def test_a_scheduler_that_never_answers_is_named():
    assert obstacle(pod(), VIEW, []).problem.message == "volcano has not placed it"


@pytest.mark.parametrize(
    ("ended", "kind", "words"),
    [
        (pod(state={"terminated": {"reason": "OOMKilled", "exitCode": 137}}), "pod", "OOMKilled (exit status 137)"),
        (pod(phase="Failed", reason="Evicted", message="low on memory"), "pod", "Evicted: low on memory"),
        (pod({"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}), "busy", "taken the probe's place"),
        (pod(phase="Failed", reason=f"OutOf{GPU}"), "busy", "taken the probe's place"),
        ({}, "pod", "deleted"),
    ],
)
def test_why_a_pod_has_ended(ended, kind, words):
    problem = why_ended(ended, "trainer")

    assert problem.kind == kind
    assert words in problem.message


def test_a_network_whose_resource_is_not_requested_gets_that_patch():
    view = replace(VIEW, networks=("vf", "vf"), attachments=(NetworkAttachment("vf", "sriov", "nvidia.com/vf"),))

    (step,) = pod_start.finding("gpu1", view, Problem("pod", "FailedCreatePodSandBox: VF pci addr", "not_started")).fix

    assert step.patch["spec"]["containers"][0]["resources"] == {"limits": {"nvidia.com/vf": 2}}


def test_the_taint_of_a_node_that_is_down_is_never_tolerated():
    problem = Problem(
        "pod", "had untolerated taint {a: b} and taint {node.kubernetes.io/unreachable: }", "not_scheduled"
    )

    assert [step.patch for step in pod_start.finding("gpu1", VIEW, problem).fix] == [None]


@pytest.mark.parametrize(("idle", "verdict"), [(1, "incomplete"), (2, "pass")])
def test_a_busy_node_is_deferred_but_a_pass_needs_two_others(idle, verdict):
    records = cluster(3)
    busy = {
        name: NodeRecord(name, record.settings, pod=VIEW, problem=Problem("busy", "busy with pods"))
        for name, record in list(records.items())[idle:]
    }

    report = build_report(
        diagnose(Observations(probed({name: it for name, it in records.items() if name not in busy}) | busy))
    )

    assert (report["verdict"], report["findings"]) == (verdict, [])
    assert report["nodes"][-1]["status"] == "untested"
    assert report["nodes"][-1].get("deferred") == ("busy with pods" if verdict == "pass" else None)


def in_pods(records, **view):
    own = replace(VIEW, host_network=True, **view)
    return {name: replace(record, pod=own) for name, record in records.items()}


def checks_of(records, busy=None):
    report = build_report(diagnose(Observations(probed(records) | (busy or {}))))
    return report["verdict"], {check["name"]: check for check in report["checks"]}


def test_a_template_whose_only_node_is_busy_is_no_pass():
    *idle, (name, record) = in_pods(cluster(3, gpus=8), role="Worker").items()
    busy = NodeRecord(name, record.settings, pod=replace(VIEW, role="Master"), problem=Problem("busy", "busy"))

    verdict, checks = checks_of(dict(idle), {name: busy})

    assert verdict == "incomplete"
    assert "no other node has the template Master" in checks["node"]["reason"]


@pytest.mark.parametrize(
    ("neighbours", "load", "status"),
    [(None, "idle", "deferred"), (("pod a/b",), "idle", "deferred"), ((), "idle", "passed"), (None, "all", "passed")],
)
def test_a_pod_with_some_of_the_gpus_sends_load_only_where_the_others_are_free(neighbours, load, status):
    records = in_pods(cluster(2, gpus=8, fabric_load=load), node_resources={GPU: 16}, neighbours=neighbours)

    assert checks_of(records)[1]["bandwidth"]["status"] == status


@pytest.mark.parametrize(
    ("setting", "given", "verdict"),
    [
        ("NCCL_IB_HCA", {}, "incomplete"),
        ("NCCL_IB_HCA", {"NCCL_IB_HCA": "mlx5"}, "pass"),
        ("NCCL_IB_HCA=mlx5", {"NCCL_IB_HCA": "mlx5"}, "pass"),
        ("NCCL_IB_HCA=irdma", {"NCCL_IB_HCA": "mlx5"}, "incomplete"),
    ],
)
def test_a_variable_of_the_jobs_command_has_to_be_given(setting, given, verdict):
    records = cluster(2, gpus=8, fabric_job_env=given)
    for name in list(records):
        records = change(records, f"{name}.snapshot.job.environment", given)

    found, checks = checks_of(in_pods(records, set_by_command=(setting,), left_out=("the job's command",)))

    assert found == verdict
    assert "not tested: the job's command" in checks["environment"]["reason"]
