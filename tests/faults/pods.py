"""Faults of a job's pod, which are staged on real kubelets."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load

from lab.pods.images import IMAGE, IMAGE_WITHOUT_PYTHON
from tests.faults.case import Row, assert_expected
from tests.faults.recordings import as_text
from tests.support.command import railyard
from tests.support.pods import job_manifest, pod_template, write_manifest
from tests.support.runs import apply_fixes, blamed

BOTH = "node1 node2"


@dataclass(frozen=True)
class PodCase(Row):
    """`inject` and `undo` have a script for a node, or arguments for `kubectl`."""

    manifest: Callable = job_manifest
    undo: dict = field(default_factory=dict)
    repair: Callable | None = None
    """What a person does to the namespace or the manifest's path, where the fix is not a command."""
    stays: dict = field(default_factory=dict)
    """The warnings that are left after the fix."""
    scope: str = "job"
    variables: dict = field(default_factory=dict)
    rdma: bool = False
    bandwidth: bool = False
    allreduce: bool = False
    ci: bool = False


def job(**fields):
    return lambda: job_manifest(pod_template(**fields))


def without_shm():
    template = pod_template()
    del template["spec"]["volumes"], template["spec"]["containers"][0]["volumeMounts"]
    return job_manifest(template)


def with_the_nodes_dev():
    template = pod_template(volumes=[{"name": "dev", "hostPath": {"path": "/dev"}}])
    template["spec"]["containers"][0]["volumeMounts"] = [{"name": "dev", "mountPath": "/dev"}]
    return job_manifest(template)


def naive():
    """A first manifest for the host network: no /dev/shm, no DNS policy, and a variable from a tutorial."""
    service, workload = without_shm()
    spec = workload["spec"]["template"]["spec"]
    del spec["dnsPolicy"]
    spec["containers"][0]["env"][0]["value"] = "ib0"
    return [service, workload]


def with_secret():
    template = pod_template()
    template["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "tokens"}}]
    return job_manifest(template)


def with_config_map():
    """The file's ConfigMap names an interface that no node has."""
    template = pod_template(env={"NCCL_SOCKET_IFNAME": None})
    template["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "nccl"}}]
    fields = {"metadata": {"name": "nccl"}, "data": {"NCCL_SOCKET_IFNAME": "ib9"}}
    return [{"apiVersion": "v1", "kind": "ConfigMap", **fields}, *job_manifest(template)]


def with_large_sidecar():
    template = pod_template()
    sidecar = {"name": "loader", "image": IMAGE, "resources": {"requests": {"memory": "900Ti"}}}
    template["spec"]["containers"].append(sidecar)
    return job_manifest(template)


def replace_in_manifest(old, new):
    return lambda _namespace, path: path.write_text(path.read_text().replace(old, new))


def kubectl(*arguments):
    return lambda namespace, _path: namespace.kubectl(*(word.format(namespace=namespace.name) for word in arguments))


POD_CASES = (
    PodCase(
        "pod-first-manifest",
        {},
        {"shm-small": BOTH, "pod-name-unresolved": BOTH, "ifname-invalid": BOTH},
        says=("64 MiB", "ClusterFirst and hostNetwork", "NCCL_SOCKET_IFNAME=ib0 comes from the manifest"),
        manifest=naive,
        allreduce=True,
        ci=True,
    ),
    PodCase("pod-shm-default", {}, {"shm-small": BOTH}, says=("/dev/shm holds 64 MiB",), manifest=without_shm),
    PodCase(
        "pod-shm-limited",
        {},
        {"shm-small": BOTH},
        says=("/dev/shm holds 32 MiB",),
        manifest=job(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "32Mi"}}]),
    ),
    PodCase("pod-shm-under-dev", {}, {"shm-small": BOTH}, says=("holds 64 MiB",), manifest=with_the_nodes_dev),
    PodCase(
        "pod-shm-of-node",
        {"node2": "mount -o remount,size=32m /dev/shm"},
        {"shm-small": "node2"},
        says=("On node2, /dev/shm holds 32 MiB", "remount,size=50%"),
        manifest=job(volumes=[{"name": "shm", "hostPath": {"path": "/dev/shm"}}]),
        undo={"node2": "mount -o remount,size=50% /dev/shm"},
        scope="node",
    ),
    PodCase(
        "pod-dns-of-node",
        {},
        {"pod-name-unresolved": BOTH},
        says=("With dnsPolicy Default, the pod asks the node's DNS server",),
        manifest=job(host_network=False, dnsPolicy="Default"),
        variables={"fabric_networks": ["10.244.0.0/16"]},
    ),
    PodCase(
        "pod-service-missing",
        {},
        {"pod-service-missing": BOTH},
        says=("no Service is named train",),
        manifest=lambda: job_manifest()[1:],
    ),
    PodCase(
        "pod-gloo-interface-wrong",
        {},
        {"ifname-invalid": BOTH},
        says=("GLOO_SOCKET_IFNAME=eno1 comes from the manifest",),
        manifest=job(env={"GLOO_SOCKET_IFNAME": "eno1"}),
    ),
    PodCase(
        "pod-config-map-newer-than-the-clusters",
        {"kubectl": "create configmap nccl --from-literal=NCCL_SOCKET_IFNAME=eth1,eth2"},
        {"ifname-invalid": BOTH},
        says=("NCCL_SOCKET_IFNAME=ib9",),
        manifest=with_config_map,
    ),
    PodCase(
        "pod-node-name-loopback",
        {"node2": "cp /etc/hosts /run/hosts; sed -i '1i 127.0.1.1 node2' /etc/hosts"},
        {"hostname-loopback": "node2", "ifname-not-fabric?": "node1"},
        says=("resolves to 127.0.1.1",),
        manifest=job(env={"GLOO_SOCKET_IFNAME": None}),
        undo={"node2": "cat /run/hosts > /etc/hosts"},
        stays={"hostname-loopback?": "node2"},
    ),
    PodCase(
        "pod-taint",
        {"kubectl": "taint node node2 dedicated=training:NoSchedule"},
        {"pod-unschedulable": "node2"},
        says=("untolerated taint {dedicated: training}",),
        manifest=job(tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}]),
        undo={"kubectl": "taint node node2 dedicated-"},
    ),
    PodCase(
        "pod-resource-misnamed",
        {},
        {"pod-unschedulable": BOTH},
        says=("Insufficient rdma/hca_shared", "node1 offers 0 rdma/hca_shared", "Request rdma/fabric"),
        manifest=job(resources={"rdma/hca_shared": 1}),
        rdma=True,
    ),
    PodCase(
        "pod-too-many-gpus",
        {},
        {"pod-unschedulable": BOTH},
        says=("node1 offers 2 nvidia.com/gpu, and the pod requests 8",),
        manifest=job(gpus=8),
        repair=replace_in_manifest("gpu: 8", "gpu: 2"),
    ),
    PodCase(
        "pod-sidecar-too-large",
        {},
        {"pod-unschedulable": BOTH},
        says=("Insufficient memory",),
        manifest=with_large_sidecar,
        repair=replace_in_manifest("900Ti", "90Mi"),
    ),
    PodCase(
        "pod-security-baseline",
        {"kubectl": "label namespace {namespace} pod-security.kubernetes.io/enforce=baseline"},
        {"pod-not-admitted": BOTH},
        says=('violates PodSecurity "baseline:latest": host namespaces (hostNetwork=true)',),
        repair=kubectl("label", "namespace", "{namespace}", "pod-security.kubernetes.io/enforce-"),
    ),
    PodCase(
        "pod-field-misspelt",
        {},
        {"pod-not-admitted": BOTH},
        says=("hostIpc",),
        manifest=job(hostIpc=True),
        repair=replace_in_manifest("hostIpc", "hostIPC"),
    ),
    PodCase(
        "pod-priority-class-missing",
        {},
        {"pod-not-admitted": BOTH},
        says=("no PriorityClass with name urgent was found",),
        manifest=job(priorityClassName="urgent"),
        repair=replace_in_manifest("priorityClassName: urgent", ""),
    ),
    PodCase(
        "pod-image-missing",
        {},
        {"pod-image-unavailable": BOTH},
        says=('Failed to pull image "localhost/trainer:2"',),
        manifest=job(image="localhost/trainer:2"),
        repair=replace_in_manifest("localhost/trainer:2", IMAGE),
    ),
    PodCase(
        "pod-secret-missing",
        {},
        {"pod-not-started": BOTH},
        says=('secret "tokens" not found', "Create that object in the namespace"),
        manifest=with_secret,
        repair=kubectl("create", "secret", "generic", "tokens"),
    ),
    PodCase(
        "pod-volume-missing",
        {},
        {"pod-not-started": BOTH},
        says=("FailedMount", "/scratch is not a directory"),
        manifest=job(volumes=[{"name": "shm", "hostPath": {"path": "/scratch", "type": "Directory"}}]),
        repair=replace_in_manifest("/scratch", "/dev/shm"),
    ),
    PodCase(
        "pod-without-python",
        {},
        {"pod-lost": BOTH},
        says=("no Python 3.8 or later was found", "Set fabric_job_python"),
        manifest=job(image=IMAGE_WITHOUT_PYTHON),
        repair=replace_in_manifest(IMAGE_WITHOUT_PYTHON, IMAGE),
    ),
)


def _run_scripts(namespace, scripts):
    for where, script in scripts.items():
        if where == "kubectl":
            namespace.kubectl(*script.format(namespace=namespace.name).split())
        else:
            namespace.cluster.sh(where, script)


def _diagnose_and_fix(namespace, case, path, record):
    cluster = namespace.cluster
    run = railyard(cluster, "validate")
    assert_expected(case, run.report, " ".join(run.output.split()))
    assert {finding["scope"] for finding in run.report["findings"]} == {case.scope}
    if record:
        case.recording.write_text(as_text(load(cluster.reports)))
    if case.repair:
        case.repair(namespace, path)
    assert apply_fixes(cluster, run.report) or case.repair
    cured = railyard(cluster, "validate")
    assert cured.ok
    assert blamed(cured.report) == case.stays
    assert not namespace.get("pods,jobs")
    return cured


def run_in_pods(namespace, case, record):
    """Stage the fault, see its diagnosis, apply the fix as printed, and return the run that then passes."""
    cluster = namespace.cluster
    path = write_manifest(cluster.directory / "job.yaml", case.manifest())
    skipped = [check for check in ("bandwidth", "allreduce") if not getattr(case, check)]
    cluster.write_inventory(
        fabric_job_context="pod", fabric_job_pod=str(path), fabric_skip_checks=skipped, **case.variables
    )
    _run_scripts(namespace, case.inject)
    try:
        if case.rdma:
            cluster.offer_rdma()
        return _diagnose_and_fix(namespace, case, path, record)
    finally:
        _run_scripts(namespace, case.undo)
        if case.rdma:
            cluster.offer_rdma(False)
