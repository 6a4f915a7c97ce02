"""The life of probe pods on real kubelets: their rights, what they leave alone, and their end."""

import json
import os
import re
import signal
import subprocess
import time
from datetime import datetime

import pytest

from lab import gpus
from lab.host import PROJECT, kill, spawn, wait_until
from lab.kubernetes import free_ports
from tests.faults.pods import with_config_map
from tests.support.command import like_the_inventory, railyard
from tests.support.manifests import pytorch_job
from tests.support.pods import job_manifest, pod_template, write_manifest
from tests.support.runs import blamed, in_three_states, play, play_tasks, statuses, validate

NO_LOAD = {"fabric_load": "none"}
OURS = "--selector=railyard.fabric/run"


def use(cluster, documents=None, **variables):
    path = write_manifest(cluster.directory / "job.yaml", documents or job_manifest())
    cluster.write_inventory(fabric_job_context="pod", fabric_job_pod=str(path), **variables)


def left(namespace):
    return [item["metadata"]["name"] for item in namespace.get("pods,jobs,services", OURS)]


def with_the_shipped_role(namespace):
    """The variables of a user who has the Role of kubernetes/rbac.yml and nothing else."""
    namespace.kubectl("apply", "--filename", PROJECT / "kubernetes/rbac.yml")
    namespace.kubectl("create", "serviceaccount", "user")
    namespace.kubectl("create", "rolebinding", "user", "--role=railyard", f"--serviceaccount={namespace.name}:user")
    return {"fabric_kubeconfig": str(namespace.cluster.kubeconfig_for("user", namespace.name))}


def occupy(namespace, node, **spec):
    """Start someone's job on both GPUs of the node."""
    template = pod_template(gpus=2, nodeName=node, **spec)
    namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "theirs"}, "spec": template["spec"]})
    namespace.wait_for_pods(1)


@pytest.fixture
def cluster_wide(cluster):
    """Apply objects that are not in the test's namespace, until the test ends."""
    texts = []

    def apply(text):
        texts.append(text)
        cluster.kubectl("apply", "--filename=-", stdin=text)

    yield apply
    for text in texts:
        cluster.kubectl("delete", "--filename=-", stdin=text)


def priority_class(name, value, **fields):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return json.dumps({**kind, "metadata": {"name": name}, "value": value, **fields})


def test_the_playbook_passes_with_the_shipped_role_and_never_runs_the_job(cluster, namespace):
    ran = ["sh", "-c", "touch /node/job-ran"]
    template = pod_template(command=ran)
    spec, mount = template["spec"], {"name": "node", "mountPath": "/node"}
    main = spec["containers"][0]
    main["volumeMounts"].append(mount)
    main["lifecycle"] = {"postStart": {"exec": {"command": ran}}}
    helper = {"image": main["image"], "command": ran, "volumeMounts": [mount]}
    spec["volumes"].append({"name": "node", "hostPath": {"path": "/run"}})
    spec |= {"initContainers": [{"name": "first", **helper}], "containers": [{"name": "logs", **helper}, main]}
    use(cluster, job_manifest(template), **with_the_shipped_role(namespace), fabric_skip_checks=["bandwidth", "loss"])

    run = validate(cluster)

    assert run.ok
    assert not run.report["findings"]
    assert "nccl: correct values on 2 ranks" in " ".join(run.output.split())
    assert not left(namespace)
    assert cluster.each(lambda node: cluster.ssh(node, "test -e /run/job-ran").returncode) == [1, 1]


@pytest.mark.long
def test_every_check_passes_for_a_user_other_than_root_under_restricted_pod_security(cluster, namespace):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    user = {"runAsUser": 1234, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    template = pod_template(host_network=False, gpus=2, securityContext=user)
    confined = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    template["spec"]["containers"][0]["securityContext"] = confined
    cluster.write_inventory(fabric_job_context="pod", fabric_job_pod=template, fabric_networks=None)

    run = railyard(cluster, "validate")

    assert run.ok
    assert not run.report["findings"]
    assert {name for name, status in statuses(run.report).items() if status == "passed"} >= {"tcp", "loss", "bandwidth"}
    assert "nccl: correct values on 4 ranks" in " ".join(run.output.split())
    assert {node["job_user"] for node in run.report["nodes"]} == {"1234"}


@pytest.mark.long
@pytest.mark.parametrize("may_list_nodes", [True, False])
def test_a_node_whose_gpus_are_taken_is_not_blamed_and_one_node_is_no_pass(cluster, namespace, may_list_nodes):
    occupy(namespace, "node2")
    use(cluster, **({} if may_list_nodes else with_the_shipped_role(namespace)))

    run = railyard(cluster, "validate")

    assert (run.report["verdict"], run.report["findings"]) == ("incomplete", [])
    assert "node2: busy with pods that have its nvidia.com/gpu" in " ".join(run.output.split())
    assert namespace.wait_for_pods(1) == ["theirs"]


@pytest.mark.long
def test_a_node_with_too_few_gpus_is_not_taken_for_busy_without_the_right_to_list_nodes(cluster, namespace):
    use(cluster, job_manifest(pod_template(gpus=8)), **with_the_shipped_role(namespace))

    assert blamed(railyard(cluster, "validate").report) == {"pod-unschedulable": "node1 node2"}


@pytest.mark.long
def test_a_probe_never_evicts_a_job(cluster, namespace, cluster_wide):
    cluster_wide(priority_class("urgent", 1000))
    cluster_wide(priority_class("spare", 10))
    occupy(namespace, "node2", priorityClassName="spare")
    use(cluster, job_manifest(pod_template(priorityClassName="urgent")), **NO_LOAD)

    assert railyard(cluster, "validate").report["verdict"] == "incomplete"

    cluster_wide(priority_class("usual", 100, globalDefault=True))
    refused = railyard(cluster, "validate")
    assert refused.process.returncode == 2
    assert "a probe pod could evict a job" in refused.output

    cluster_wide((PROJECT / "kubernetes/cluster.yml").read_text())
    assert railyard(cluster, "validate").report["verdict"] == "incomplete"
    assert ["deletionTimestamp" in pod["metadata"] for pod in namespace.get("pods")] == [False]


@pytest.mark.long
def test_one_refused_template_does_not_let_another_evict_a_job(cluster, namespace, cluster_wide):
    cluster_wide(priority_class("spare", 10))
    cluster_wide(priority_class("usual", 100, globalDefault=True))
    occupy(namespace, "node2", priorityClassName="spare")
    use(cluster, [pytorch_job(pod_template(serviceAccountName="absent"), pod_template())], **NO_LOAD)

    assert "a probe pod could evict a job" in railyard(cluster, "validate").output
    assert ["deletionTimestamp" in pod["metadata"] for pod in namespace.get("pods")] == [False]


@pytest.mark.long
def test_a_job_on_the_other_gpu_gets_no_load_and_its_service_no_probe(cluster, namespace):
    service, job = job_manifest(pod_template(), replicas=1)
    del service["spec"]["publishNotReadyAddresses"], job["spec"]["template"]["spec"]["affinity"]
    namespace.create(service, job)
    (theirs,) = namespace.wait_for_pods(1)
    process = start_slow_run(cluster, namespace, "command", pods=3)

    slices = namespace.get("endpointslices", "--selector=kubernetes.io/service-name=train")
    output = " ".join(process.communicate(timeout=240)[0].split())

    ready = {it["targetRef"]["name"]: it["conditions"]["ready"] for one in slices for it in one["endpoints"]}
    assert (len(ready), [name for name in ready if ready[name]]) == (3, [theirs])
    assert f"busy with pod {namespace.name}/{theirs}" in output


@pytest.mark.long
def test_a_run_outlives_a_short_outage_of_the_api_server(cluster, namespace):
    (port,), text = free_ports(1), cluster.kubeconfig.read_text()
    server = re.search(r"127\.0\.0\.1:\d+", text)[0]
    (kubeconfig := cluster.directory / "forwarded.kubeconfig").write_text(text.replace(server, f"127.0.0.1:{port}"))
    argv, pid_file = (
        ["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr", f"TCP:{server}"],
        cluster.directory / "cut.pid",
    )
    spawn(argv, pid_file)
    try:
        process = start_slow_run(cluster, namespace, "command", fabric_kubeconfig=str(kubeconfig))
        time.sleep(25)
        kill(pid_file)
        time.sleep(8)
        spawn(argv, pid_file)
        print(process.communicate(timeout=400)[0])
    finally:
        kill(pid_file)

    # A response that was on its way is lost, which blames no node.
    assert process.returncode in (0, 3)
    assert not blamed(json.loads((cluster.reports / "report.json").read_text()), "error")
    assert not left(namespace)


@pytest.mark.long
def test_a_missing_right_or_node_is_named(cluster, namespace):
    use(cluster, **with_the_shipped_role(namespace), **NO_LOAD)
    without_exec = '[{"op": "remove", "path": "/rules/1"}]'
    namespace.kubectl("patch", "role", "railyard", "--type=json", "--patch", without_exec)

    refused = railyard(cluster, "validate")
    misspelt = railyard(cluster, "validate", "--nodes", "node1,nod2", fabric_kubeconfig="")

    assert refused.process.returncode == 2
    assert 'resource "pods/exec"' in refused.output
    assert blamed(misspelt.report) == {"pod-unschedulable": "nod2"}
    assert "Did you mean node2?" in " ".join(misspelt.output.split())
    assert not left(namespace)


@pytest.mark.long
def test_the_files_config_map_is_copied_with_the_shipped_role_and_goes_with_the_run(cluster, namespace):
    config_map, *job = with_config_map()
    use(cluster, [config_map, *job], **with_the_shipped_role(namespace), **NO_LOAD)

    assert blamed(railyard(cluster, "validate").report) == {"ifname-invalid": "node1 node2"}

    write_manifest(cluster.directory / "job.yaml", [config_map | {"data": {"NCCL_IB_TC": 106}}, *job])
    refused = railyard(cluster, "validate")
    assert refused.process.returncode == 2
    assert "refuses a copy of the file's ConfigMap nccl" in refused.output
    wait_until(lambda: not left(namespace) + namespace.get("configmaps", OURS), 30, lambda: "Objects are left.")


@pytest.mark.long
@pytest.mark.parametrize(("given", "verdict"), [("eth1,eth2", "incomplete"), ("eth1", "pass")])
def test_a_variable_that_the_command_sets_has_to_be_given_with_the_same_value(cluster, given, verdict):
    template = pod_template(command=["sh", "-c", "export NCCL_SOCKET_IFNAME=eth1; exec train"])
    use(cluster, job_manifest(template), fabric_job_env={"NCCL_SOCKET_IFNAME": given}, **NO_LOAD)

    assert railyard(cluster, "validate").report["verdict"] == verdict


@pytest.mark.long
def test_a_check_module_says_that_it_makes_no_pods(cluster):
    use(cluster)

    assert "Only the role validate makes pods" in play_tasks(cluster, in_three_states("verbs_check")).output


def start_slow_run(cluster, namespace, front_end, pods=2, **variables):
    """Start a validation in a process group of its own, and return it once the probes run."""
    use(cluster, validate_bandwidth_duration=20, **variables)
    playbook = ["ansible-playbook", "-i", str(cluster.inventory), "playbooks/validate.yml"]
    argv = playbook if front_end == "playbook" else ["railyard", "validate", *like_the_inventory(cluster)]
    # A shell's background job ignores Ctrl-C, and so would what it starts.
    argv = ["env", "--default-signal=INT", *argv]
    output = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(
        argv, cwd=PROJECT, env=os.environ | cluster.environment(), start_new_session=True, **output
    )
    namespace.wait_for_pods(pods)
    wait_until(lambda: cluster.ssh("node2", "pgrep --full 'railyard[:]'").returncode == 0, 60, lambda: "No probe runs.")
    return process


@pytest.mark.long
@pytest.mark.parametrize("front_end", ["command", "playbook"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_an_interrupted_run_leaves_no_pod(cluster, namespace, front_end, number):
    process = start_slow_run(cluster, namespace, front_end)

    os.killpg(process.pid, number)
    process.communicate(timeout=60)

    # The lease would end after five minutes.
    wait_until(lambda: not left(namespace), 45, lambda: f"{left(namespace)} are left.")


@pytest.mark.long
def test_the_lease_lasts_while_the_controller_does_and_then_ends_the_pods(cluster, namespace):
    kubeconfig = cluster.directory / "lost.kubeconfig"
    kubeconfig.write_text(cluster.kubeconfig.read_text())
    process = start_slow_run(cluster, namespace, "command", validate_lease=15, fabric_kubeconfig=str(kubeconfig))
    time.sleep(40)
    assert len(namespace.wait_for_pods(2)) == 2

    # Without its kubeconfig, nothing on the controller can delete them, as when the whole machine has died.
    kubeconfig.unlink()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)
    time.sleep(3)

    assert all(pod["spec"]["activeDeadlineSeconds"] for pod in namespace.get("pods"))
    (job,) = namespace.get("jobs")
    ends_at = datetime.fromisoformat(job["status"]["startTime"]).timestamp() + job["spec"]["activeDeadlineSeconds"]
    assert ends_at - time.time() < 30
    wait_until(lambda: not left(namespace), ends_at + 20 - time.time(), lambda: f"{left(namespace)} are left.")


@pytest.mark.long
def test_a_pod_that_is_deleted_during_the_run_is_named_and_its_partner_is_not(cluster, namespace):
    process = start_slow_run(cluster, namespace, "command", fabric_skip_checks=["bandwidth"])
    (pod,) = namespace.get("pods", "--field-selector=spec.nodeName=node2")

    namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--now")
    print(process.communicate(timeout=240)[0])

    assert blamed(json.loads((cluster.reports / "report.json").read_text())) == {"pod-lost": "node2"}


@pytest.mark.long
def test_a_node_is_cordoned_for_its_own_fault_and_not_for_the_manifests(cluster, request):
    def cordoned():
        return [node["metadata"]["name"] for node in cluster.get("nodes") if node["spec"].get("unschedulable")]

    request.addfinalizer(lambda: (cluster.sh("node2", gpus.set_health("")), cluster.kubectl("uncordon", "node2")))
    hooks = {"fabric_scheduler": "kubernetes", "fabric_scheduler_max_out": 2, "fabric_skip_checks": ["bandwidth"]}
    use(cluster, job_manifest(pod_template(env={"NCCL_SOCKET_IFNAME": "ib0"})), **hooks)
    assert blamed(validate(cluster).report) == {"ifname-invalid": "node1 node2"}
    assert cordoned() == []

    use(cluster, **hooks)
    cluster.sh("node2", gpus.set_health("remap-failed"))
    assert blamed(play(cluster, "playbooks/validate.yml").report) == {"gpu-unhealthy": "node2"}
    assert cordoned() == ["node2"]

    cluster.sh("node2", gpus.set_health(""))
    assert railyard(cluster, "validate").ok
    assert cordoned() == []
