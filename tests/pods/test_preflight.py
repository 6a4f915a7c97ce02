"""What preflight predicts of an Indexed Job, against the real controller, kubelets, DNS and API server."""

import json
import shlex

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.controllers.kinds import workload_of
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.job_names import JobNames
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest import read_manifest
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.kubernetes.view import PodsView
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.words import is_known

from tests.support import manifests as m
from tests.support.pods import job_manifest, pod_template, write_manifest
from tests.support.runs import play

pytestmark = pytest.mark.long

AWAIT_NAMES = "timeout 60 sh -c 'until getent hosts train-0.train && getent hosts train-1.train; do sleep 0.2; done'"
SHOW_START = (
    "import json, os, sys, time; print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True); time.sleep(600)"
)
MOCK_FAIRSEQ = '#!/bin/sh\necho "$@" > /dev/shm/arguments\nexec sleep 600\n'


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "job"}, "data": data}


def predicted(namespace, documents):
    documents = [{**item, "metadata": {**item["metadata"], "namespace": namespace.name}} for item in documents]
    manifest = read_manifest("job", m.as_yaml(*documents))
    return PodsView(manifest, workload := workload_of(manifest), JobNames(manifest, workload))


def preflight(cluster, path):
    cluster.run_ansible(["railyard", "preflight", str(path), "-e", f"fabric_report_dir={path.parent}"])
    return json.loads((path.parent / "report.json").read_text())


def resolves(namespace, pod, name):
    return bool(namespace.sh(pod, f"getent hosts {shlex.quote(name)} || true").strip())


def test_the_variables_arguments_and_names_are_as_predicted(namespace):
    words = ["$(JOB_COMPLETION_INDEX)", "$(EARLY)", "$$(N)", "$(UNSET)", "$((N*4))", "$N", "$(LATE)/$(PRE_N)"]
    template = pod_template(host_network=False, command=["python3", "-c", SHOW_START, *words])
    container = template["spec"]["containers"][0]
    container["envFrom"] = [{"configMapRef": {"name": "job"}, "prefix": "PRE_"}]
    container["env"] = m.variables(
        EARLY="$(JOB_COMPLETION_INDEX)-$(N)",
        N={"valueFrom": {"configMapKeyRef": {"name": "job", "key": "N"}}},
        LATE="$(N)",
        JOB={"valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/job-name']"}}},
        SPACE={"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
    )
    documents = [config_map(N="2"), *job_manifest(template)]
    namespace.create(*documents)
    pods, view = namespace.wait_for_pods(2), predicted(namespace, documents)
    namespace.sh(pods[1], AWAIT_NAMES)

    for pod, model in zip(pods, view.containers.values(), strict=True):
        arguments, environment = json.loads(namespace.kubectl("logs", pod))
        assert arguments == list(map(model.expand, words))
        assert all(map(is_known, model.variables.values()))
        assert (model.variables | {"HOSTNAME": model.pod.name}).items() <= environment.items()
    own = namespace.name
    names = ["train", "train-0", "train-1", "train-0.train", "train-2.train", "train-0.other", "train-0.train.default"]
    names += [f"train-0.train.{own}", f"train-0.train.{own}.svc", f"train-0.train.{own}.svc.cluster.local"]
    names += [
        f"train-0.{own}.svc",
        "train-0.train.svc.cluster.local",
        "train-0.train.",
    ]
    real = {name: resolves(namespace, pods[1], name) for name in names}
    assert real == {name: bool(view.targets(view.pods["train-1"], name)) for name in names}


def test_fairseq_gets_its_ranks_and_finds_its_master_after_the_printed_patches(namespace, tmp_path):
    command = "/mock/fairseq-train --distributed-world-size 4 --distributed-rank $(JOB_COMPLETION_INDEX)"
    command += " --distributed-init-method tcp://train-0.train:29500"
    template = pod_template(gpus=2, command=command.split(), dnsPolicy="ClusterFirst")
    template["spec"]["volumes"].append({"name": "mock", "configMap": {"name": "job", "defaultMode": 0o755}})
    template["spec"]["containers"][0]["volumeMounts"].append({"name": "mock", "mountPath": "/mock"})
    service, job = job_manifest(template)
    path = write_manifest(tmp_path / "job.yaml", [job])

    def start():
        namespace.kubectl("create", "--filename", str(path))
        pods = namespace.wait_for_pods(2)
        started = "timeout 30 sh -c 'until [ -s /dev/shm/arguments ]; do sleep 0.1; done'; cat /dev/shm/arguments"
        return pods, [namespace.sh(pod, started).split()[3] for pod in pods]

    assert "no Service is named train" in json.dumps(preflight(namespace.cluster, path))
    namespace.create(service, config_map(**{"fairseq-train": MOCK_FAIRSEQ}))
    report = preflight(namespace.cluster, path)
    assert sorted(finding["code"] for finding in report["findings"]) == ["pod-name-unresolved", "rank-layout"]
    pods, ranks = start()
    assert (ranks, resolves(namespace, pods[1], "train-0.train")) == (["0", "1"], False)
    namespace.kubectl("delete", "job", "train", "--cascade=foreground")

    for step in (step for finding in report["findings"] for step in finding["fix"]):
        assert namespace.cluster.run_ansible(["sh", "-c", step["command"]]).returncode == 0
    assert preflight(namespace.cluster, path)["verdict"] == "pass"
    pods, ranks = start()
    assert ranks == ["0", "2"]
    namespace.sh(pods[1], AWAIT_NAMES)


@pytest.mark.parametrize(
    "fields",
    [
        {"volumeMounts": [{"name": "other", "mountPath": "/dev/shm"}]},
        {"resources": {"requests": {"nvidia.com/gpu": 1}}},
        {"resources": {"requests": {"nvidia.com/gpu": 1}, "limits": {"nvidia.com/gpu": 2}}},
        {"env": [{"name": "N", "value": 2}]},
        {"args": [2]},
        {},
    ],
    ids=json.dumps,
)
def test_preflight_and_the_api_server_refuse_the_same(namespace, tmp_path, fields):
    template = pod_template()
    template["spec"]["containers"][0] |= fields
    path = write_manifest(tmp_path / "job.yaml", job_manifest(template))
    done = namespace.cluster.run_ansible(["kubectl", "create", "--dry-run=server", "--filename", str(path)])
    codes = [finding["code"] for finding in preflight(namespace.cluster, path)["findings"]]
    assert (done.returncode != 0, "pod-not-admitted" in codes) == (bool(fields), bool(fields))


def test_the_playbook_contacts_none_of_the_inventorys_nodes(cluster, tmp_path):
    """These nodes have no sshd."""
    path = write_manifest(tmp_path / "job.yaml", [m.pytorch_job(m.template())])
    run = play(cluster, "playbooks/preflight.yml", fabric_launch=str(path))
    assert (run.ok, run.report["verdict"]) == (True, "pass")


def test_a_train_jobs_runtime_is_read_from_the_cluster(namespace, tmp_path):
    """The API server is real. The runtime's definition is a stand-in, and Trainer does not run."""
    plural, group = "clustertrainingruntimes", "trainer.kubeflow.org"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": "ClusterTrainingRuntime"}}
    path = write_manifest(tmp_path / "job.yaml", [m.train_job(numProcPerNode=8)])
    assert preflight(namespace.cluster, path)["verdict"] == "incomplete"
    kind, name = "CustomResourceDefinition", f"{plural}.{group}"
    namespace.create(m.manifest("apiextensions.k8s.io/v1", kind, {**spec, "versions": versions}, name))
    try:
        namespace.kubectl("wait", "--for=condition=Established", f"crd/{name}")
        namespace.create(m.runtime())
        (finding,) = preflight(namespace.cluster, path)["findings"]
        assert finding["fix"] == [{"text": "Set spec.trainer.numProcPerNode to 4."}]
    finally:
        namespace.kubectl("delete", f"crd/{name}")
