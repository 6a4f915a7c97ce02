"""A job's pods as a mock of kubectl shows them. tests/pods/test_job_pods.py has real ones."""

import json
from datetime import datetime, timezone

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli import explain, inspect, preflight, validate
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._explain.pods import explain_pods
from ansible_collections.railyard.fabric.plugins.plugin_utils._findings.finding import Provision, Step
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.job_pods import on_nodes, validation
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.rules.faults import RANK_STALLED
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.job_pods import find_pods
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.kubectl import Kubectl, KubectlError
from ansible_collections.railyard.fabric.plugins.plugin_utils._sessions.job_pods import inspect_pods

RAILYARD = Invocation(repeat=("railyard", "validate"), ssh=("ssh",))
LOST_PEER = "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:4000"
TIMED_OUT = "RuntimeError: [gloo/transport/tcp/pair.cc:525] Read error [10.0.0.1]:7: Connection timed out"
STORE = "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined."
NO_MEMORY = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


def at(second):
    return f"2026-01-02T03:04:{second:02}Z"


def ended(status, second, reason="Error"):
    return {"terminated": {"exitCode": status, "reason": reason, "finishedAt": at(second)}}


def pod(number, state=None, *, name="", created=None, last=None, spec=None, **status):
    state = state or {"running": {}}
    phase = {"running": "Running", "terminated": "Failed", "waiting": "Pending"}[next(iter(state))]
    name, owner = name or f"train-{number}", {"kind": "PyTorchJob", "name": "train", "uid": "job", "controller": True}
    main = {"name": "pytorch", "env": [{"name": "PET_NNODES", "value": "2"}]}
    return {
        "metadata": {"name": name, "uid": name, "creationTimestamp": created or at(0), "ownerReferences": [owner]},
        "spec": {"nodeName": f"gpu{number}", "schedulerName": "default", "containers": [main], **(spec or {})},
        "status": {
            "phase": phase,
            "podIP": f"10.0.0.{number}",
            "conditions": [{"type": "PodScheduled", "status": "True"}],
            "containerStatuses": [{"name": "pytorch", "state": state, "lastState": last or {}}],
            **status,
        },
    }


@pytest.fixture
def job_of(monkeypatch):
    """Return the job of these pods. `logs` has each pod's lines with their seconds, or else kubectl's error."""

    def make(*pods, logs=None, events=(), others=(), **variables):
        def run(_self, verb, subject, *options, stdin=""):
            if verb == "logs":
                if isinstance(lines := (logs or {}).get(subject, ()), str):
                    raise KubectlError((verb,), lines)
                return "\n".join(f"{at(second)} {line}" for second, line in lines)
            assert verb == "get"
            selected = pods if options[0].startswith("--selector") else (*pods, *others)
            return json.dumps({"items": {"pods": selected, "events": events, "jobs": []}[subject]})

        monkeypatch.setattr(Kubectl, "run", run)
        return find_pods("--pods", "app=train", variables)

    return make


def only_finding(job):
    (finding,) = explain_pods(job, RAILYARD)["findings"]
    return finding


@pytest.mark.parametrize("line", [LOST_PEER, TIMED_OUT])
@pytest.mark.parametrize(
    ("dead", "words"),
    [
        (pod(1, ended(137, 10, "OOMKilled")), "with OOMKilled, exit status 137 (SIGKILL)"),
        (pod(1, last=ended(137, 10, "OOMKilled")), "OOMKilled, exit status 137 (SIGKILL), and runs again"),
        (pod(1, ended(137, 10), reason="Evicted", message="The node was low on memory."), "Evicted: The node was low"),
        (pod(1, ended(139, 10)), "with exit status 139 (SIGSEGV)"),
    ],
)
def test_a_pod_that_dies_without_a_word_is_the_cause_of_its_peers_errors(job_of, dead, words, line):
    finding = only_finding(job_of(pod(0, ended(1, 12)), dead, logs={"train-0": [(11, line)]}))

    assert (finding["code"], finding["hosts"]) == ("job-crashed", ["gpu1"])
    assert words in finding["summary"]
    assert finding["evidence"][0].startswith("Follow-on error at train-0/pytorch:1:")


def test_a_pods_own_error_says_more_than_its_exit_status(job_of):
    logs = {"train-0": [(10, LOST_PEER)], "train-1": [(9, NO_MEMORY)]}

    finding = only_finding(job_of(pod(0, ended(1, 10)), pod(1, ended(1, 12)), logs=logs))

    assert (finding["hosts"], finding["affected"]) == (["gpu1"], ["gpu0"])
    assert finding["summary"].startswith("Rank 1 on train-1 failed first")


def test_a_pod_that_has_only_lost_its_peer_is_not_blamed(job_of):
    report = explain_pods(job_of(pod(0, ended(1, 10)), logs={"train-0": [(10, LOST_PEER)]}), RAILYARD)

    assert (report["verdict"], report["findings"]) == ("incomplete", [])


def test_a_network_error_before_any_pod_has_ended_stays_the_cause(job_of):
    finding = only_finding(
        job_of(pod(0, ended(1, 12)), pod(1, ended(143, 11)), logs={"train-0": [(1, "Start"), (5, TIMED_OUT)]})
    )

    assert "tcp-blocked" in (finding["code"], *finding["candidates"])
    assert finding["evidence"][0] == f"train-0/pytorch:2: {TIMED_OUT}"
    assert finding["fix"][-1]["command"] == "railyard validate --pods app=train"


def test_a_timeout_at_the_store_follows_from_a_pod_that_cannot_pull_its_image(job_of):
    waiting = pod(1, {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}})

    finding = only_finding(job_of(pod(0, ended(1, 12)), waiting, logs={"train-0": [(11, STORE)]}))

    assert (finding["code"], finding["hosts"]) == ("pod-image-unavailable", ["gpu1"])
    assert STORE in finding["evidence"][0]


def test_an_init_container_that_fails_is_named(job_of):
    init = {"initContainerStatuses": [{"name": "fetch", "state": {"waiting": {}}, "lastState": ended(2, 5)}]}
    waiting = pod(1, {"waiting": {"reason": "PodInitializing"}}, spec={"initContainers": [{"name": "fetch"}]}, **init)

    assert only_finding(job_of(pod(0), waiting))["summary"].startswith("The container fetch of the pod train-1 on gpu1")


def test_a_pod_that_has_only_begun_to_start_is_no_fault_and_no_pass(job_of):
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    job = job_of(*(pod(number, {"waiting": {"reason": "ContainerCreating"}}, created=now) for number in range(2)))

    for report in (explain_pods(job, RAILYARD), inspect_pods(job, {}, RAILYARD, RAILYARD)):
        assert (report["verdict"], report["findings"]) == ("incomplete", [])
        assert "the pod train-1 on gpu1 is Pending (ContainerCreating)" in report["checks"][0]["reason"]


def test_a_replica_is_missing_only_if_the_namespace_lacks_it_and_the_job_runs(job_of):
    assert only_finding(job_of(pod(0)))["summary"] == "PyTorchJob train has only 1 of its 2 pods."
    unselected, failed = job_of(pod(0), others=[pod(1)]), job_of(pod(0, ended(1, 5)))

    assert (unselected.shortfalls, unselected.notes) == (
        (),
        ("the selector leaves out 1 of the pods of PyTorchJob train",),
    )
    assert not failed.shortfalls
    assert "the logs of the others are gone" in failed.notes[0]


def test_a_failed_pod_counts_as_replaced_once_a_later_one_has_been_made(job_of):
    job = job_of(pod(0, ended(1, 5)), pod(1, ended(1, 9)), pod(0, name="again", created=at(6)))

    assert [item.name for item in job.replaced] == ["train-0"]


def test_a_log_that_cannot_be_read_is_named(job_of):
    (check,) = explain_pods(job_of(pod(0), pod(1), logs={"train-1": "no route to host"}), RAILYARD)["checks"]

    assert (check["coverage"]["tested"], check["coverage"]["possible"]) == (1, 2)
    assert check["reason"].endswith("not read: train-1/pytorch: no route to host")


def test_no_step_needs_a_login_on_a_node_unless_it_is_the_administrators(job_of):
    job = job_of(pod(0, spec={"hostNetwork": True}), pod(1), fabric_kube_namespace="team")
    steps = [
        Step("Resume it.", "kill -CONT 7", "train-1", user="trainer"),
        Step("Root can read its stack.", "py-spy dump --pid 7", "train-1"),
        *(Step("Set it up.", "ip link set eth1 up", name, for_admin=True) for name in ("train-0", "train-1")),
        Provision("Provision it.", "links"),
    ]

    (finding,) = on_nodes(job, [RANK_STALLED.on("train-1", "It is late.", *steps)])

    assert [(step.command, step.run_on) for step in finding.fix] == [
        ("kubectl --namespace=team exec train-1 --container=pytorch -- sh -c 'kill -CONT 7'", "controller"),
        ("ip link set eth1 up", "gpu0"),
        (None, None),
        (None, None),
    ]


def test_a_job_that_holds_its_gpus_is_validated_by_its_nodes_since_its_pods_must_go(job_of):
    job, options = job_of(pod(0), pod(1)), "-e fabric_job_context=pod -e fabric_job_pod=MANIFEST"
    playbook = Invocation(command=("ansible-playbook", "-i", "hosts.yml", "-e", "@site.yml"))

    assert validation(job, RAILYARD).command == f"railyard validate --nodes 'gpu[0-1]' {options}"
    assert validation(job, playbook).command == (
        f"ansible-playbook -e @site.yml -i gpu0,gpu1, -e fabric_group=all playbooks/validate.yml {options}"
    )


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (explain, ["--pods", "a=b"], "No pod in the namespace of kubectl's context has the labels 'a=b'"),
        (explain, ["--pods", " "], "--pods must be a label selector"),
        (explain, ["--pods", "a=b", "job.log"], "Give either the job's logs, or"),
        (explain, [], "Give either the job's logs, or"),
        (inspect, ["--pods", "a=b", "--ssh-config", "config"], "--ssh-config cannot apply"),
        (validate, ["--pods", "a=b", "-e", "fabric_job_context=login"], "--pods validates in pods"),
        (preflight, ["--pods", "a=b", "job.yaml"], "use inspect or explain"),
    ],
)
def test_what_cannot_apply_is_refused(monkeypatch, tmp_path, module, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Kubectl, "run", lambda *_arguments, stdin="": "{}")

    with pytest.raises(SettingsError, match=message):
        module.run(parse_arguments([module.__name__.rpartition(".")[2], *arguments]))
