"""Inspect and explain a real NCCL job in its own pods, on real kubelets with emulated GPUs."""

import shlex

import pytest

from lab.host import PROJECT, wait_until
from tests.support.command import STATUS
from tests.support.pods import job_manifest, pod_template
from tests.support.runs import reported

PROGRAM = (PROJECT / "tests/support/programs/nccl_training.py").read_text()
# The rank becomes the container's first process, which reaps no orphan.
START = """
until getent hosts train-0.train; do sleep 0.2; done
cd /dev/shm; touch order; echo 0 > step; printf %s "$PROGRAM" > train.py
RANK=$JOB_COMPLETION_INDEX exec python3 train.py $JOB_COMPLETION_INDEX $WORLD_SIZE 0 .
"""


def training(replicas=2, **options):
    variables = {"NCCL_COMM_ID": "train-0.train:29500", "NCCL_SOCKET_IFNAME": "eth0", "NCCL_DEBUG": "INFO"}
    variables |= {"NCCL_BUFFSIZE": "262144", "NCCL_MAX_NCHANNELS": "1", "WORLD_SIZE": str(replicas), "PROGRAM": PROGRAM}
    return job_manifest(pod_template(command=["sh", "-c", START], env=variables, **options), replicas)


def keeping_pods(documents):
    """By default a Job that has failed deletes its other pods."""
    spec = documents[1]["spec"]
    spec["backoffLimitPerIndex"] = spec.pop("backoffLimit")
    return documents


def train(namespace, documents):
    namespace.create(*documents)
    pods = namespace.wait_for_pods(2)

    def logs():
        return namespace.kubectl("logs", "--selector=app=train", "--prefix")

    wait_until(lambda: int(namespace.sh(pods[0], "cat /dev/shm/step || echo 0") or 0) > 1, 40, logs)
    return pods


def nodes_of(namespace):
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in namespace.get("pods")}


def shell(cluster, line):
    return reported(cluster, lambda: cluster.run_ansible(["sh", "-c", line]))


def reports(cluster):
    return f"-e fabric_report_dir={shlex.quote(str(cluster.reports))}"


def railyard(cluster, subcommand, *options):
    run = shell(cluster, f"railyard {subcommand} --pods app=train {reports(cluster)} {shlex.join(options)}")
    assert run.process.returncode == STATUS[run.report["verdict"]]
    return run.report


def blamed(report):
    return {(item["code"], *item["hosts"]) for item in report["findings"] if item["severity"] == "error"}


def reason(report):
    return report["checks"][0]["reason"]


def test_a_pod_that_has_died_is_explained_and_is_no_pass(cluster, namespace):
    namespace.create(*job_manifest(pod_template(command=["python3", "-Sc", "1 / 0"]), replicas=1))
    (pod,) = namespace.wait_for_pods(1, "Failed")

    explained, inspected = railyard(cluster, "explain"), railyard(cluster, "inspect")

    assert blamed(explained) == blamed(inspected) == {("job-crashed", nodes_of(namespace)[pod])}
    assert "ZeroDivisionError" in explained["findings"][0]["summary"]


@pytest.mark.long
@pytest.mark.parametrize(
    "options", [{}, {"host_network": False, "affinity": {}, "nodeName": "node2"}], ids=["two nodes", "one node"]
)
def test_a_job_passes_while_it_moves_and_its_late_rank_is_named(cluster, namespace, options):
    pods = train(namespace, training(**options))
    nodes = nodes_of(namespace)

    def state():
        # The pods' own processes have started long before any that an inspection could leave.
        script = "cd /proc; for p in [0-9]*; do [ $p = $$ ] || echo $p; done; ls -A /tmp /run /root"
        return [namespace.sh(pod, script) for pod in pods], nodes_of(namespace)

    before, moving = state(), railyard(cluster, "inspect")
    namespace.sh(pods[1], "echo late > /dev/shm/order")
    stalled = railyard(cluster, "inspect", "-e", "fabric_watch=10s")

    assert moving["verdict"] == "pass"
    assert {rank["rank"]: (rank["pod"], rank["node"]) for rank in moving["ranks"]} == dict(enumerate(nodes.items()))
    assert blamed(stalled) == {("rank-stalled", nodes[pods[1]])}
    assert pods[1] in stalled["findings"][0]["summary"]
    assert state() == before


@pytest.mark.long
def test_the_playbooks_fix_resumes_a_stopped_child_as_printed(cluster, namespace):
    pods = train(namespace, training())
    namespace.sh(pods[1], "kill -STOP $(cat /dev/shm/loader)")

    playbook = f"ansible-playbook playbooks/inspect.yml -e fabric_pods=app=train {reports(cluster)}"
    run = shell(cluster, playbook)

    assert run.process.returncode
    assert blamed(run.report) == {("rank-stopped", nodes_of(namespace)[pods[1]])}
    (step,) = run.report["findings"][0]["fix"]
    assert (step["run_on"], cluster.run_ansible(["sh", "-c", step["command"]]).returncode) == ("controller", 0)
    assert shell(cluster, run.report["validate_command"]).report["verdict"] == "pass"


@pytest.mark.long
def test_a_rank_that_was_killed_is_named_and_its_nodes_are_validated(cluster, namespace):
    pods = train(namespace, keeping_pods(training()))
    nodes = nodes_of(namespace)
    # Only a process outside its namespace can kill a container's first process.
    cluster.sh(nodes[pods[1]], "kill -KILL $(pgrep --oldest --full '^python3 train.py 1 ')")
    wait_until(lambda: namespace.get("pods", "--field-selector=status.phase=Failed"), 60, lambda: "none has failed")

    explained, inspected = railyard(cluster, "explain"), railyard(cluster, "inspect", "-e", "fabric_watch=10s")
    by_playbook = shell(cluster, f"ansible-playbook playbooks/explain.yml -e fabric_pods=app=train {reports(cluster)}")

    assert blamed(explained) == blamed(inspected) == blamed(by_playbook.report) == {("job-crashed", nodes[pods[1]])}
    assert "exit status 137 (SIGKILL)" in str(explained["findings"][0])
    validated = railyard(cluster, "validate", "--load", "none")
    assert (validated["verdict"], sorted(node["name"] for node in validated["nodes"])) == ("pass", ["node1", "node2"])
    assert nodes_of(namespace) == nodes


@pytest.mark.long
def test_a_job_whose_second_pod_cannot_be_scheduled_waits_for_that(cluster, namespace):
    namespace.create(*training(nodeSelector={"kubernetes.io/hostname": "node1"}))
    namespace.wait_for_pods(1)
    (pending,) = namespace.wait_for_pods(1, "Pending")

    wait_until(lambda: blamed(railyard(cluster, "explain")), 30, lambda: "explain has found nothing")

    for report in (railyard(cluster, "explain"), railyard(cluster, "inspect", "-e", "fabric_watch=10s")):
        assert blamed(report) == {("pod-unschedulable", pending)}
        assert "didn't match pod anti-affinity" in report["findings"][0]["summary"]


@pytest.mark.long
def test_ranks_that_cannot_find_their_master_are_told_to_use_a_name_that_outlasts_the_pods(cluster, namespace):
    variables = {"MASTER_ADDR": "master-0", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    start = (
        "cd /dev/shm; echo 'import time; time.sleep(3600)' > train.py; RANK=$JOB_COMPLETION_INDEX exec python3 train.py"
    )
    namespace.create(*job_manifest(pod_template(host_network=False, command=["sh", "-c", start], env=variables)))
    namespace.wait_for_pods(2)
    namespace.kubectl("apply", "--filename", PROJECT / "kubernetes/rbac.yml")
    namespace.kubectl("create", "rolebinding", "own", "--role=railyard", f"--serviceaccount={namespace.name}:default")
    access = f"fabric_kubeconfig={cluster.kubeconfig_for('default', namespace.name)}"

    (finding,) = railyard(cluster, "inspect", "-e", access, "-e", "fabric_watch=10s")["findings"]

    assert finding["code"] == "master-address"
    assert [step.keys() for step in finding["fix"]] == [{"text"}] * len(finding["fix"])
    assert "headless Service" in finding["fix"][0]["text"]
    assert "10.244." not in str(finding["fix"])


@pytest.mark.long
def test_a_replica_that_the_controller_cannot_create_is_named(cluster, namespace):
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ]
        },
        "validations": [{"expression": "object.spec.hostname != 'train-1'", "message": "One pod is enough"}],
    }
    selector = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}}
    binding = {"policyName": namespace.name, "validationActions": ["Deny"], "matchResources": selector}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace.name}}
    namespace.create(
        {**common, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    attempt = ["kubectl", "run", "a", "--image=a", "--dry-run=server"]
    wait_until(lambda: cluster.run_ansible(attempt).returncode, 30, lambda: "the policy is not in force")
    namespace.create(*training())
    namespace.wait_for_pods(1)

    for report in (railyard(cluster, "explain"), railyard(cluster, "inspect", "-e", "fabric_watch=10s")):
        assert blamed(report) == {("pod-not-admitted", "Job/train")}
        assert "One pod is enough" in report["findings"][0]["summary"]


@pytest.mark.long
def test_a_pod_without_python_keeps_a_job_that_moves_from_passing(cluster, namespace):
    train(namespace, training())
    other = pod_template(gpus=0, image=cluster.IMAGE_WITHOUT_PYTHON, host_network=False)
    other["metadata"]["name"] = "other"
    other["spec"]["nodeName"] = "node1"
    namespace.create({"apiVersion": "v1", "kind": "Pod", **other})
    namespace.wait_for_pods(3)

    report = railyard(cluster, "inspect")

    assert (report["verdict"], blamed(report)) == ("incomplete", set())
    assert "the pod other was not inspected: it has no Python" in reason(report)


@pytest.mark.long
def test_the_log_of_a_container_before_its_restart_is_read(cluster, namespace):
    script = "[ -e /dev/shm/ran ] && exec sleep 3600; touch /dev/shm/ran; python3 -c '1 / 0'"
    documents = job_manifest(pod_template(command=["sh", "-c", script], restartPolicy="OnFailure"), replicas=1)
    documents[1]["spec"]["backoffLimit"] = 6
    namespace.create(*documents)
    (pod,) = namespace.wait_for_pods(1)
    namespace.kubectl("wait", f"pod/{pod}", "--for=jsonpath={.status.containerStatuses[0].restartCount}=1")

    (finding,) = railyard(cluster, "explain")["findings"]

    assert finding["evidence"][0].startswith(f"{pod}/trainer.previous:")
    assert "ZeroDivisionError" in finding["summary"]


@pytest.mark.long
def test_another_container_that_fails_a_pod_or_holds_it_up_is_named(cluster, namespace):
    failed, held_up = pod_template(command=["true"]), pod_template()
    failed["spec"]["containers"].append({"name": "loader", "image": cluster.IMAGE, "command": ["sh", "-c", "exit 7"]})
    held_up["spec"]["initContainers"] = [{"name": "fetch", "image": "localhost/none:1", "imagePullPolicy": "Never"}]
    for name, template in {"failed": failed, "held-up": held_up}.items():
        template["metadata"] |= {"name": name, "labels": {"app": name}}
        namespace.create({"apiVersion": "v1", "kind": "Pod", **template})
    namespace.wait_for_pods(1, "Failed")

    (crash,), (pull,) = (
        railyard(cluster, "explain", "--pods", f"app={it}")["findings"] for it in ("failed", "held-up")
    )

    assert (crash["code"], pull["code"]) == ("job-crashed", "pod-image-unavailable")
    assert "container loader of the pod failed" in crash["summary"]
    assert 'its container fetch: ErrImageNeverPull: Container image "localhost/none:1"' in pull["summary"]


@pytest.mark.long
def test_a_job_that_has_deleted_its_pods_says_why(cluster, namespace):
    service, job = job_manifest()
    job["spec"]["activeDeadlineSeconds"] = 1
    namespace.create(service, job)
    namespace.kubectl("wait", "job/train", "--for=condition=Failed")
    namespace.kubectl("wait", "pods", "--all", "--for=delete")

    refused = cluster.run_ansible(["railyard", "explain", "--pods", "app=train"])

    assert refused.returncode == 2
    assert "The Job train has failed (DeadlineExceeded)" in refused.stdout + (refused.stderr or "")


@pytest.mark.long
def test_a_pod_that_sees_the_nodes_processes_does_not_get_another_jobs_ranks(cluster, namespace):
    train(namespace, training(hostPID=True))
    for node in ("node1", "node2"):
        idle = pod_template(gpus=0, hostPID=True, nodeName=node) | {
            "metadata": {"name": node, "labels": {"app": "idle"}}
        }
        idle["spec"]["containers"].append({"name": "loader", "image": cluster.IMAGE, "command": ["sh", "-c", "exit 7"]})
        namespace.create({"apiVersion": "v1", "kind": "Pod", **idle})
    namespace.wait_for_pods(4)

    theirs, ours = railyard(cluster, "inspect"), railyard(cluster, "inspect", "--pods", "app=idle")

    assert (theirs["verdict"], len(theirs["ranks"])) == ("pass", 2)
    assert (ours["verdict"], ours["ranks"]) == ("incomplete", [])
    assert "the container loader of node1 and node2 has ended with exit status 7" in reason(ours)
