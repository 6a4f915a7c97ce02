"""Patching a job's manifest in its file. tests/roles/test_pod_patch.py compares the merge with kubectl's."""

import codecs
import difflib
import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest_edit import parse_patch, patch_manifest
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.multus import (
    NETWORKS_ANNOTATION,
    patched_networks,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.strategic_merge import merge

from tests.support.patches import JOB, random_patch, random_template


def of_container(**fields):
    return {"spec": {"containers": [{"name": "pytorch", **fields}]}}


SET = of_container(env=[{"name": "NCCL_IB_DISABLE", "value": "0"}])
UNSET = of_container(env=[{"name": "NCCL_DEBUG", "$patch": "delete"}])
RDMA = of_container(resources={"limits": {"rdma/fabric": 1}})
HOST = {"spec": {"hostNetwork": True}}


@pytest.fixture
def job(tmp_path):
    (path := tmp_path / "job.yaml").write_text(JOB)
    return path


def changed_lines(old, new):
    return [line for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line[0] in "+-"]


def test_each_templates_main_container_is_patched_and_no_other_line_changes(job):
    for patch in (SET, UNSET, RDMA):
        assert patch_manifest(job, patch)
        assert patch_manifest(job, patch) is None

    assert job.read_text() == (
        JOB.replace("NCCL_DEBUG\n                  value: INFO", 'NCCL_IB_DISABLE\n                  value: "0"')
        .replace("gpu: 8}", 'gpu: 8, "rdma/fabric": 1}')
        .replace("gpu: 8\n", "gpu: 8\n                  rdma/fabric: 1\n")
        + '              env:\n                - name: NCCL_IB_DISABLE\n                  value: "0"\n'
    )


def test_patches_give_the_same_job_in_any_order_and_at_once(job):
    results = []
    for patches in itertools.permutations((SET, UNSET, HOST)):
        job.write_text(JOB)
        with ThreadPoolExecutor(3 if results else 1) as pool:
            assert all(pool.map(lambda patch: patch_manifest(job, patch), patches))
        results.append(list(yaml.safe_load_all(job.read_text())))

    assert results == results[:1] * 6


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        (b"", "utf-8", "\r\n"),
        (codecs.BOM_UTF8, "utf-8", "\n"),
        (b"", "latin-1", "\n"),
        (b"\xfe\xff", "utf-16-be", "\r\n"),
    ],
)
def test_the_encoding_and_the_line_ends_stay(job, mark, encoding, newline):
    patch_manifest(job, SET)
    old, new = (mark + f"# é\n{text}".replace("\n", newline).encode(encoding) for text in (JOB, job.read_text()))
    job.write_bytes(old)

    patch_manifest(job, SET)

    assert job.read_bytes() == new


def test_a_script_at_the_end_of_a_file_without_a_last_newline_keeps_its_value_and_its_lines(job):
    job.write_text(JOB.rstrip())

    patch_manifest(job, HOST)

    assert job.read_text().endswith("- |-\n" + JOB.split("- |\n")[1] + "          hostNetwork: true")


def test_a_link_and_the_mode_stay_and_a_check_writes_nothing(job):
    job.chmod(0o640)
    (link := job.with_name("link.yaml")).symlink_to(job.name)

    assert patch_manifest(link, HOST, check=True)
    assert job.read_text() == JOB
    assert patch_manifest(link, HOST)

    assert (link.is_symlink(), job.stat().st_mode & 0o777, job.read_text().count("hostNetwork")) == (True, 0o640, 2)
    assert set(job.parent.iterdir()) == {job, link}


@pytest.mark.parametrize("indent", [None, 4, "\t"])
def test_json_stays_as_its_writer_would_have_written_it(job, indent):
    pod = {"kind": "Pod", "spec": {"containers": [{"name": "pytorch", "env": [{"name": "NCCL_DEBUG"}, {"name": "A"}]}]}}
    job.write_text(json.dumps(pod, indent=indent))

    for patch in (UNSET, SET, RDMA):
        patch_manifest(job, patch)
        pod = merge(pod, patch)

    assert job.read_text() == json.dumps(pod, indent=indent)


SHARED = """\
kind: MPIJob
spec:
  mpiReplicaSpecs:
    Worker:
      template: &pod
        spec:
          containers:
          - &main
            name: pytorch
            image: train
            env: &env
            - name: NCCL_DEBUG
              value: INFO
"""


def test_an_alias_stays_where_both_templates_need_the_change(job):
    job.write_text(old := SHARED + "    Master:\n      template: *pod\n")

    patch_manifest(job, SET)

    assert changed_lines(old, job.read_text()) == [
        "+             - name: NCCL_IB_DISABLE",
        '+               value: "0"',
    ]


@pytest.mark.parametrize("patch", [SET, UNSET, RDMA, of_container(image=None)])
@pytest.mark.parametrize("role", ["Launcher", "Master"])
@pytest.mark.parametrize(
    "template",
    [
        "*pod",
        "{spec: {containers: [{name: pytorch, env: *env}]}}",
        "\n        spec:\n          containers:\n          - <<: *main",
    ],
)
def test_what_shares_an_anchor_changes_only_if_it_has_ranks(job, patch, role, template):
    job.write_text(f"{SHARED}    {role}:\n      template: {template}\n")
    old = yaml.safe_load(job.read_text())["spec"]["mpiReplicaSpecs"]

    patch_manifest(job, patch)

    patched = {name: {"template": merge(item["template"], patch)} for name, item in old.items() if name != "Launcher"}
    assert yaml.safe_load(job.read_text())["spec"]["mpiReplicaSpecs"] == old | patched


@pytest.mark.parametrize("seed", range(30))
def test_random_patches_give_the_merged_template_in_any_style(job, seed):
    rng = random.Random(seed)
    template, patch = random_template(rng), random_patch(rng)
    style = {"default_flow_style": rng.choice([False, None, True]), "indent": rng.choice([2, 4]), "sort_keys": False}
    job.write_text(yaml.safe_dump(template, **style))

    patch_manifest(job, patch)

    assert yaml.safe_load(job.read_text()) == merge(template, patch)


def test_a_variable_and_a_volume_keep_only_their_new_source(job):
    variable = {"name": "NCCL_IB_DISABLE", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}
    job.write_text(json.dumps(merge(of_container(env=[variable]), {"spec": {"volumes": [{"name": "a", "nfs": {}}]}})))
    patch = {"spec": {**SET["spec"], "volumes": [{"name": "a", "emptyDir": {}}]}}

    patch_manifest(job, patch)

    assert json.loads(job.read_text()) == patch


TRAIN_JOB = """\
kind: TrainJob
spec: {runtimeRef: {name: torch}, trainer: {env: [{name: A, value: a}]}}
---
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
          spec:
            template:
              spec:
                containers:
                - name: node
"""


def test_a_train_jobs_runtime_is_patched(job):
    job.write_text(TRAIN_JOB)

    patch_manifest(job, HOST)

    assert job.read_text() == f"{TRAIN_JOB}                hostNetwork: true\n"


OVERRIDDEN = TRAIN_JOB.replace(
    "trainer: {env", "podSpecOverrides: [{targetJobs: [{name: node}], serviceAccountName: a}], trainer: {env"
)


@pytest.mark.parametrize(
    ("change", "env"), [({"value": "b"}, [{"name": "A", "value": "b"}]), ({"$patch": "delete"}, [])]
)
def test_a_variable_that_a_train_job_overrides_is_patched_there(job, change, env):
    job.write_text(TRAIN_JOB)

    patch_manifest(job, {"spec": {"containers": [{"name": "node", "env": [{"name": "A", **change}]}]}})

    assert next(yaml.safe_load_all(job.read_text()))["spec"]["trainer"].get("env", []) == env


def test_the_diff_has_only_the_changed_fields_and_no_secret(job):
    job.write_text(json.dumps(list(yaml.safe_load_all(JOB))[1]))

    assert patch_manifest(job, UNSET) == (
        f'@@ {job}: PyTorchJob Master\n- spec.containers[pytorch].env[NCCL_DEBUG].value: "INFO"\n'
    )
    assert '.value: "(hidden)"' in patch_manifest(job, of_container(env=[{"name": "HF_TOKEN", "$patch": "delete"}]))


@pytest.mark.parametrize(
    ("text", "patch", "message"),
    [
        (JOB, "{", "The patch is not JSON or YAML"),
        (JOB, "[]", "must be that of a pod template"),
        (JOB, "spec: {template: {spec: {hostNetwork: true}}}", "must be that of a pod template"),
        (JOB, "spec: {containers: [{name: other, image: a}]}", "for the container other, which the job in"),
        (JOB, "spec: {volumes: [{emptyDir: {}}]}", "each of its items needs a name"),
        (JOB, "spec: {$patch: replace}", "The patch has \\$patch"),
        (JOB, "spec: {containers: [{name: pytorch, $patch: delete}]}", "a pod has no containers"),
        (JOB, "spec: {containers: [{name: pytorch, resources: 1}]}", "resources must be a mapping"),
        ("kind: TrainJob\nspec: {runtimeRef: {name: torch}}\n", HOST, "is in its runtime, which .* lacks"),
        (OVERRIDDEN, "spec: {serviceAccountName: b}", "overrides spec.serviceAccountName"),
        (JOB.replace("name: train", "name: {{ .Values.name }}"), HOST, "is not JSON or YAML, at line 10"),
        (SHARED.replace("INFO", "&level INFO") + "a: *level\n", UNSET, "by hand.*undefined alias"),
    ],
)
def test_what_cannot_be_applied_is_named_and_changes_nothing(job, text, patch, message):
    job.write_text(text)

    with pytest.raises(SettingsError, match=message):
        patch_manifest(job, parse_patch(patch))

    assert job.read_text() == text


def test_no_patch_takes_a_toleration_a_capability_or_a_network_from_a_template(tmp_path):
    def granted(*names, networks=None):
        annotations = {NETWORKS_ANNOTATION: networks or ",".join(names)}
        main = {"name": "pytorch", "securityContext": {"capabilities": {"add": list(names)}}}
        spec = {"tolerations": [{"key": name} for name in names], "containers": [main]}
        return {"metadata": {"annotations": annotations}, "spec": spec}

    master = granted("m", networks='[{"name": "m", "ips": ["192.0.2.1/24"]}]')
    replicas = {"Master": {"template": master}, "Worker": {"template": granted("w", networks="w@net1")}}
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump({"spec": {"pytorchReplicaSpecs": replicas}}))

    diffs = [patch_manifest(path, granted("w", name)) for name in "abab"]

    patched = yaml.safe_load(path.read_text())["spec"]["pytorchReplicaSpecs"]
    networks = json.dumps([{"name": "m", "ips": ["192.0.2.1/24"]}, *({"name": name} for name in "ab")])
    assert patched["Master"]["template"] == granted(*"mwab", networks=networks)
    assert patched["Worker"]["template"] == granted(*"wab", networks="w@net1,a,b")
    assert '+ spec.tolerations: [{"key": "w"}, {"key": "a"}]' in diffs[0]
    assert diffs[2:] == [None, None]


@pytest.mark.parametrize(
    ("own", "wanted", "result"),
    [
        ("team/a", "a,b", "team/a,b"),
        ("a", "a,a", "a,a"),
        ("a", "a,b@ib2", "a,b@ib2"),
        ("a", '[{"name": "b", "mtu": 9000}]', '[{"name": "a"}, {"name": "b", "mtu": 9000}]'),
        ("a", "a,theirs", "a,theirs"),
        ("a", "theirs,b", "a,b"),
    ],
)
def test_a_patch_adds_each_network_once_and_as_it_is_written(own, wanted, result):
    assert patched_networks(own, wanted, [own, "theirs"]) == result


def test_a_volume_on_two_paths_stays_on_the_other(tmp_path):
    before = with_volumes(shm=("/dev/shm", {"emptyDir": {}}))
    before["spec"]["containers"][0]["volumeMounts"].append({"name": "shm", "mountPath": "/scratch"})
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(before))

    patch_manifest(path, with_volumes(shm=shm(sizeLimit="16Gi")))

    spec = yaml.safe_load(path.read_text())["spec"]
    assert [item["name"] for item in spec["containers"][0]["volumeMounts"]] == ["shm-2", "shm"]
    assert spec["volumes"][0] == {"name": "shm", "emptyDir": {}}


def with_volumes(**volumes):
    """A template with volumes by their names, each as a mount path and a source."""
    mounts = [{"name": name, "mountPath": path} for name, (path, _source) in volumes.items()]
    sources = [{"name": name, **source} for name, (_path, source) in volumes.items()]
    return {"spec": {"containers": [{"name": "pytorch", "volumeMounts": mounts}], "volumes": sources}}


def shm(**limit):
    return "/dev/shm", {"emptyDir": {"medium": "Memory", **limit}}


DATA = "/data", {"hostPath": {"path": "/data"}}
NODE_SHM = "/dev/shm", {"hostPath": {"path": "/dev/shm/"}}
NODE_DEV = "/dev", {"hostPath": {"path": "/dev"}}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"shm": shm(sizeLimit="200Gi")}, {"shm": shm(sizeLimit="200Gi")}),
        ({"dshm": shm()}, {"dshm": shm()}),
        ({"shm": NODE_SHM}, {"shm": NODE_SHM}),
        ({"dev": NODE_DEV}, {"dev": NODE_DEV, "shm": shm(sizeLimit="16Gi")}),
        ({"shm": shm(sizeLimit="32Mi")}, {"shm": shm(sizeLimit="16Gi")}),
        ({"shm": DATA}, {"shm": DATA, "shm-2": shm(sizeLimit="16Gi")}),
    ],
)
def test_a_patch_shrinks_no_memory_volume_and_takes_none_that_has_another_use(tmp_path, before, after):
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(with_volumes(**before)))

    for _again in range(2):
        patch_manifest(path, with_volumes(shm=shm(sizeLimit="16Gi")))
        assert yaml.safe_load(path.read_text()) == with_volumes(**after)


def test_a_patch_leaves_the_shared_memory_that_host_ipc_gives(tmp_path):
    before = {"spec": {"hostIPC": True, "containers": [{"name": "pytorch"}]}}
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(before))

    patch_manifest(path, with_volumes(shm=shm(sizeLimit="16Gi")))

    assert yaml.safe_load(path.read_text()) == before


@pytest.mark.parametrize(
    ("volume", "fields"),
    [
        (NODE_SHM, {"readOnly": True}),
        (shm(), {"readOnly": True}),
        (shm(sizeLimit="32Mi"), {"subPath": "part"}),
        (shm(sizeLimit="32Mi"), {"mountPath": "/dev/shm/"}),
    ],
)
def test_a_new_volume_takes_the_place_of_the_whole_mount(tmp_path, volume, fields):
    before = with_volumes(shm=volume)
    before["spec"]["containers"][0]["volumeMounts"][0] |= fields
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(before))

    patch_manifest(path, with_volumes(shm=shm(sizeLimit="16Gi")))

    where = fields.get("mountPath", "/dev/shm")
    assert yaml.safe_load(path.read_text()) == with_volumes(shm=(where, shm(sizeLimit="16Gi")[1]))
