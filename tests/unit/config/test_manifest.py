"""Reading a job's manifest as people and tools write it, and the names that its pods will have."""

import json

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.job_names import name_faults
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest import gpus_of, read_manifest

from tests.support import manifests as m

JOB = m.pytorch_job(m.template())
VOLUME = {"volumes": [{"name": "data", "emptyDir": {}}]}
POD_PATCH = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": VOLUME}}}}]}


def read(*documents):
    return read_manifest("job", m.as_yaml(*documents))


def at(manifest, location):
    value = manifest.documents
    for key in location:
        value = value[key]
    return value


def test_kubectls_list_gives_the_job_and_not_the_pods_that_it_owns():
    pod = {
        "kind": "Pod",
        **m.template(),
        "metadata": {"name": "train-master-0", "ownerReferences": [{"name": "train"}]},
    }
    manifest = read({"apiVersion": "v1", "kind": "List", "items": [pod, m.service(), JOB]})
    assert (manifest.kind, len(manifest.objects("Service"))) == ("PyTorchJob", 1)
    assert [at(manifest, item.location)["spec"] for item in manifest.templates] == [m.template()["spec"]] * 2


def test_helms_output_is_read_without_its_empty_documents_and_hooks():
    hook = m.indexed_job(m.template())
    hook["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    text = "---\n# Source: off.yaml {{ .Values.x }}\n---\n" + m.as_yaml(hook, m.indexed_job(m.template(), 3))
    assert read_manifest("job", text).templates[0].replicas == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("replicas: 1", "replicas: {{ workers }}"),
        ("image: trainer", 'image: "{{ .Values.image }}"'),
        ("replicas: 1", "replicas: ${NODES}"),
        ("gpu: 4", "gpu: $GPUS"),
    ],
)
def test_a_template_is_refused_until_it_is_rendered(old, new):
    with pytest.raises(SettingsError, match=r"placeholder.*Render it first"):
        read_manifest("job", m.as_yaml(JOB).replace(old, new))


@pytest.mark.parametrize(
    "override",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **VOLUME}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": VOLUME}]},
        {"runtimePatches": [{"manager": "a.b/c", "trainingRuntimeSpec": {"template": {"spec": POD_PATCH}}}]},
    ],
)
def test_a_train_jobs_template_is_its_runtimes_with_the_overrides(override):
    manifest = read(m.train_job(spec=override, image="mine"), m.runtime())
    (template,) = manifest.training_templates
    assert (template.replicas, template.container["image"], gpus_of(template.container)) == (2, "mine", 4)
    assert [volume["name"] for volume in template.spec["volumes"]] == ["shm", "data"]
    assert at(manifest, template.location) == m.template(None, gpus=0, name="node")


def test_a_runtime_from_the_cluster_gives_templates_that_are_not_in_the_file():
    manifest = read(m.train_job())
    whole = manifest.with_runtime(m.runtime())
    assert (manifest.lacks_runtime, whole.lacks_runtime) == (True, False)
    assert [(item.in_file, item.container["image"]) for item in whole.templates] == [(False, "trainer")]


@pytest.mark.parametrize(
    ("services", "problem"),
    [
        ([], "no Service is named peers"),
        ([m.service(clusterIP="")], "the Service peers is not headless"),
        ([m.service(selector={"job-name": "old"})], "the Service peers does not select them"),
    ],
)
def test_a_subdomain_needs_a_headless_service_that_selects_the_pods(services, problem):
    job = m.indexed_job(m.template())
    (missing,) = name_faults(read(job, *services)).missing
    assert missing.problem == problem
    assert json.dumps(missing.service["spec"]["selector"]) == '{"batch.kubernetes.io/job-name": "train"}'
    assert not name_faults(read(job, missing.service)).missing
    assert not name_faults(read(job), [missing.service]).missing


@pytest.mark.parametrize(
    ("job", "uses_dns"),
    [
        (JOB, True),
        (m.mpi_job(["mpirun", "hostname"]), True),
        (m.job_set(m.template()), True),
        (m.job_set(m.template(), network={"enableDNSHostnames": False}), False),
        (m.template(), False),
    ],
)
def test_controllers_make_their_own_services(job, uses_dns):
    assert name_faults(read(job))[:2] == (uses_dns, [])
