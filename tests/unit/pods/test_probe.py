"""What a probe pod keeps of a job's synthetic manifest, and what it drops."""

from dataclasses import replace

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest import parse_manifest
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.pod import node_names
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.scheduler import parse_scheduler_config
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import check_agreement, parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods import gaps, probe
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.assignment import templates_for
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.copies import config_map_copies
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.view import attachments_of, view_of

from tests.support.manifests import manifest, mpi_job, pytorch_job, service, template, variables

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HERE = {"key": "metadata.name", "operator": "In", "values": ["gpu1"]}


def pod_for(job, services=()):
    parsed = parse_manifest("job", [job])
    made = probe.probe_template(parsed.training_templates[-1], parsed, "run", services, 60)
    return probe.probe_pod(made, "run-0", "gpu1", None, None)


@pytest.mark.parametrize(
    ("hosts", "roles"), [(1, ["Worker"]), (2, ["Master", "Worker"]), (3, ["Master", "Worker", "Worker"])]
)
def test_each_template_with_ranks_gets_a_node(hosts, roles):
    job = parse_manifest("job", [pytorch_job(template())])

    assigned = templates_for(job.training_templates, {name: name for name in "abc"[:hosts]}, {})

    assert [item.role for item in assigned.values()] == roles


def in_pool(operator):
    term = {"matchExpressions": [{"key": "pool", "operator": operator, "values": ["first"]}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


@pytest.mark.parametrize(
    ("master", "worker", "may_list_nodes", "masters"),
    [
        ({"nodeSelector": {"kubernetes.io/hostname": "c"}}, {}, False, "c"),
        ({"nodeName": "b"}, {}, False, "b"),
        ({"nodeSelector": {"pool": "first"}}, {}, False, "a"),
        ({"nodeSelector": {"pool": "first"}}, {}, True, "b"),
        (in_pool("In"), in_pool("NotIn"), True, "b"),
        ({}, in_pool("NotIn"), True, "b"),
        ({}, {"nodeSelector": {"pool": "absent"}}, True, "a"),
        ({"nodeSelector": {"pool": "absent"}}, {}, True, "a"),
        ({"nodeName": "d"}, {}, True, ""),
        ({"nodeName": "d"}, {}, False, ""),
        ({"tolerations": [{"key": "master", "operator": "Exists"}]}, {}, True, "c"),
    ],
)
def test_a_template_gets_the_nodes_that_it_is_meant_for(master, worker, may_list_nodes, masters):
    job = parse_manifest("job", [pytorch_job(template(spec=master), template(spec=worker))])
    nodes = {name: {"metadata": {"labels": {"pool": "rest" if name == "a" else "first"}}} for name in "abcd"}
    if "tolerations" in master:
        nodes["c"]["spec"] = {"taints": [{"key": "master", "effect": "NoSchedule"}]}

    assigned = templates_for(job.training_templates, {name: name for name in "abc"}, nodes if may_list_nodes else {})

    assert "".join(host for host, item in assigned.items() if item.role == "Master") == masters


def test_a_second_kind_of_worker_gets_as_many_nodes_of_its_pool_as_it_has_replicas():
    small, large = (
        replace(parse_manifest("job", [template(spec=in_pool(operator))]).templates[0], replicas=replicas)
        for operator, replicas in (("In", 2), ("NotIn", 4))
    )
    nodes = {name: {"metadata": {"labels": {"pool": "rest" if name == "a" else "first"}}} for name in "abcd"}

    assigned = templates_for([small, large], {name: name for name in nodes}, nodes)

    assert list(assigned.values()) == [large, small, small, large]


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ('os.environ["NCCL_NET"] = "IB"', "NCCL_NET=IB"),
        ("os.environ['NCCL_NET']=net", "NCCL_NET"),
        ('os.environ.setdefault("NCCL_NET", "IB")', "NCCL_NET=IB"),
        ('os.environ["NCCL_NET"] == os.environ.get("NCCL_ALGO", "ring")', ""),
        ('export NCCL_ALGO="ring;allreduce:tree" # was NCCL_NET=IB', "NCCL_ALGO=ring;allreduce:tree"),
        ("export NCCL_NET=IB; export NCCL_NET=Socket", "NCCL_NET=Socket"),
        ("echo NCCL_NET=IB \\\n >> /etc/nccl.conf", "NCCL_NET=IB"),
        ("$(FROM_CONFIG_MAP)", "NCCL_NET=IB"),
    ],
)
def test_the_last_value_that_a_command_gives_a_variable_is_read(script, found):
    documents = [template(["sh", "-c", script]), config_map("job", {"FROM_CONFIG_MAP": "NCCL_NET=IB train"})]
    job = parse_manifest("job", documents)

    assert " ".join(gaps.set_by_command(job.templates[0], job)) == found


def test_a_launcher_is_not_probed_and_its_operators_dns_policy_holds():
    pod = pod_for(mpi_job(["mpirun"], worker=template(None, spec={"hostNetwork": True})))

    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 4}
    assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_nothing_of_the_job_runs_or_takes_its_ports_or_priority():
    spec = {"priorityClassName": "urgent", "nodeName": "gpu9"}
    check = {"exec": {"command": ["train"]}}
    job = template(args=["train"], ports=[{"containerPort": 29500}], livenessProbe=check, spec=spec)

    pod = pod_for(job)

    assert not spec.keys() & pod["spec"].keys()
    assert pod["spec"]["containers"][0].keys() == {"name", "image", "command", "env", "resources", "volumeMounts"}
    assert "torchrun" not in str(pod)


def with_others(sidecar="1Gi", lasting="1Gi", first="1Gi"):
    def other(name, memory, **fields):
        return {
            "name": name,
            "image": "other",
            "command": ["serve"],
            "resources": {"requests": {"memory": memory}},
            **fields,
        }

    job = template(spec={"initContainers": [other("first", first), other("proxy", lasting, restartPolicy="Always")]})
    job["spec"]["containers"].insert(0, other("logs", sidecar))
    return job


def test_other_containers_keep_their_requests_and_run_nothing_of_their_own():
    spec = pod_for(with_others())["spec"]
    main, logs, first, proxy = (*spec["containers"], *spec["initContainers"])

    assert [item["resources"] for item in (logs, first, proxy)] == [{"requests": {"memory": "1Gi"}}] * 3
    assert {item["image"] for item in (logs, first, proxy)} == {main["image"]}
    assert logs["command"] == proxy["command"] == main["command"] != first["command"] != ["serve"]


@pytest.mark.parametrize(
    ("requests", "fits"),
    [({}, True), ({"first": "4Gi"}, True), ({"first": "5Gi"}, False), ({"sidecar": "2Gi", "lasting": "3Gi"}, False)],
)
def test_a_node_must_have_room_for_all_containers(requests, fits):
    pod = pod_for(with_others(**requests))
    main = pod["spec"]["containers"][0]

    view = view_of(pod, main, {"status": {"allocatable": {**main["resources"]["limits"], "memory": "4Gi"}}})

    assert view.fits_node is fits


def config_map(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def test_a_probe_uses_copies_of_the_files_config_maps_and_the_clusters_others():
    volumes = [{"name": "files", "projected": {"sources": [{"configMap": {"name": "c"}}]}}]
    own = template(
        envFrom=[{"configMapRef": {"name": "a", "optional": True}}, {"configMapRef": {"name": "theirs"}}],
        env=[{"name": "B", "valueFrom": {"configMapKeyRef": {"name": "b", "key": "K"}}}],
        volumeMounts=[{"name": "files", "mountPath": "/files"}],
        spec={"volumes": volumes},
    )
    job = parse_manifest("job", [own, *(config_map(name, {"K": name}) for name in "abcd")])

    made = probe.probe_template(job.templates[0], job, "run", [], 60)

    assert config_map_copies(job, "run", [made]) == [config_map(f"run-{name}", {"K": name}) for name in "abc"]
    assert [item["configMapRef"]["name"] for item in made["spec"]["containers"][0]["envFrom"]] == ["run-a", "theirs"]
    assert "run-" not in str(job.documents)


def test_variables_count_in_the_manifests_scripts_that_the_command_runs():
    files = {
        "run.sh": '# NCCL_ALGO=Ring\necho "NCCL_NET=$NCCL_NET"\ncat /job/nccl.conf\n. ./env.sh\nexec sh run.sh',
        "env.sh": 'export NCCL_SOCKET_IFNAME="^lo" NCCL_IB_HCA=mlx5_$N; echo FI_PROVIDER=efa >> .env',
        "unused.sh": "export NCCL_IB_DISABLE=1",
        "nccl.conf": "NCCL_IB_TC=106",
    }
    own = template(
        ["sh", "-c", "$(SCRIPT)"],
        env=variables(SCRIPT="NCCL_IB_SL=1 sh /job/run.sh"),
        volumeMounts=[{"name": "job", "mountPath": "/job"}],
        spec={"volumes": [{"name": "job", "configMap": {"name": "job"}}]},
    )
    job = parse_manifest("job", [own, config_map("job", files)])

    found = gaps.set_by_command(job.templates[0], job)

    assert found == ("NCCL_IB_SL=1", "NCCL_SOCKET_IFNAME=^lo", "NCCL_IB_HCA", "FI_PROVIDER=efa", "NCCL_IB_TC=106")


def test_the_gaps_name_a_pinned_node_a_service_without_the_jobs_namespace_and_secrets():
    workload = manifest("batch/v1", "Job", {"template": template(spec={"nodeName": "gpu9"})})
    workload["metadata"]["namespace"] = "team"
    job = parse_manifest("job", [workload, service(), {"kind": "Secret", "metadata": {"name": "tokens"}}])
    (own,) = job.templates

    _command, *others = gaps.left_out(own, job, probe.probe_template(own, job, "run", [], 60), [own.role])

    assert others == [
        "its nodeName, which puts its pods on gpu9 alone",
        "the namespace of its Service peers, which needs `--namespace team`",
        "the file's Secrets (tokens)",
    ]


def test_each_term_of_the_jobs_affinity_is_limited_to_the_node():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in "ab"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}, "podAffinity": {REQUIRED: [{}]}}

    made = pod_for(template(spec={"affinity": affinity}))["spec"]["affinity"]

    assert made == {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{**it, "matchFields": [HERE]} for it in terms]}}}


def test_labels_stay_for_network_policies_unless_a_service_or_a_gang_would_take_the_pod():
    labels = {"team": "a", "app": "chat", "job-name": "train", "scheduling.x-k8s.io/pod-group": "train"}
    services = [
        service(selector={"app": "chat"}, publishNotReadyAddresses=True),
        service(selector={"team": "a", "app": "other"}, publishNotReadyAddresses=True),
        service(selector={"team": "a"}),
    ]

    pod = pod_for(template(metadata={"labels": labels}), services)

    assert pod["metadata"]["labels"] == {"team": "a", probe.RUN_LABEL: "run"}
    assert pod["spec"]["readinessGates"]


def test_variables_that_a_controller_would_fill_in_have_a_value():
    def field(path):
        return {"valueFrom": {"fieldRef": {"fieldPath": path}}}

    env = variables(RANK=field("metadata.annotations['batch.kubernetes.io/job-completion-index']"))
    env += variables(TEAM=field("metadata.labels['team']"), POD=field("metadata.name"))
    mounts = [{"name": "shm", "mountPath": "/out", "subPathExpr": "$(POD)/$(JOB_COMPLETION_INDEX)"}]

    pod = pod_for(template(env=env, volumeMounts=mounts, metadata={"labels": {"team": "a"}}))

    assert pod["spec"]["containers"][0]["env"] == [*variables(RANK="0"), *env[1:], *variables(JOB_COMPLETION_INDEX="0")]


def test_the_gaps_name_other_containers_and_pods_and_the_variables_of_commands():
    script = ["bash", "-c", "true\nGLOO_SOCKET_IFNAME=ib0 NCCL_DEBUG=INFO sshd"]
    worker = template(script, spec={"initContainers": [{"name": "plugin"}]})
    job = parse_manifest("job", [mpi_job(["mpirun", "-x", "NCCL_IB_HCA=mlx5"], worker=worker)])
    (own,) = job.training_templates

    left_out = gaps.left_out(own, job, probe.probe_template(own, job, "run", [], 60), [own.role])

    assert list(left_out) == ["the job's command", "its other containers (plugin)", "its other pods (Launcher)"]
    assert gaps.set_by_command(own, job) == ("NCCL_IB_HCA=mlx5", "GLOO_SOCKET_IFNAME=ib0")


@pytest.mark.parametrize(
    ("given", "access"),
    [
        ({}, ("pods.conf", "prod")),
        ({"fabric_scheduler_context": "admin"}, ("pods.conf", "admin")),
        ({"fabric_scheduler_kubeconfig": "admin.conf"}, ("admin.conf", "")),
        ({"fabric_scheduler_host": "control1"}, ("", "")),
        ({"fabric_job_context": "login"}, ("", "")),
    ],
)
def test_nodes_are_cordoned_in_the_cluster_of_the_pods(given, access):
    of_pods = {"fabric_job_context": "pod", "fabric_kubeconfig": "pods.conf", "fabric_kube_context": "prod"}

    found = parse_scheduler_config(of_pods | given).access

    assert (found.kubeconfig, found.context) == access


def test_a_stateful_sets_claim_becomes_an_empty_directory():
    own = template(volumeMounts=[{"name": "data", "mountPath": "/data"}])

    pod = pod_for(manifest("apps/v1", "StatefulSet", {"replicas": 2, "template": own}))

    assert pod["spec"]["volumes"] == [{"name": "data", "emptyDir": {}}]


@pytest.mark.parametrize(
    "annotation", ["rail0@net1, other/rail1", '[{"name": "rail0"}, {"name": "rail1", "namespace": "other"}]']
)
def test_the_view_has_networks_devices_and_taints_but_no_value_of_a_variable(annotation):
    metadata, secret = {"annotations": {"k8s.v1.cni.cncf.io/networks": annotation}}, {"name": "KEY", "value": "hunter2"}
    pod = pod_for(template(metadata=metadata, env=[secret], spec={"tolerations": [{"key": "a", "value": "1"}]}))
    taints = [{"key": "a", "value": "1"}, {"key": "b"}, {"key": "c", "effect": "PreferNoSchedule"}]
    node = {
        "spec": {"taints": [{"effect": "NoSchedule", **taint} for taint in taints]},
        "status": {"allocatable": {"cpu": "64", "rdma/hca": "1k"}},
    }

    view = view_of(pod, pod["spec"]["containers"][0], node)

    assert (view.networks, view.node_resources, view.taints) == (("rail0", "other/rail1"), {"rdma/hca": 1000}, ("b: ",))
    assert view.fits_node is False
    assert view.variables == ("KEY",)
    assert "hunter2" not in repr(view)


@pytest.mark.parametrize(
    ("config", "plugin"),
    [('{"type": "macvlan"}', "macvlan"), ('{"plugins": [{"type": "sriov"}]}', "sriov"), ("", ""), ("[]", "")],
)
def test_a_secondary_networks_plugin_is_read_if_it_can_be(config, plugin):
    assert attachments_of([{"metadata": {"name": "rail0"}, "spec": {"config": config}}])[0].plugin == plugin


def test_the_settings_need_one_manifest_and_keep_none_of_it():
    def settings(value):
        pod = template(env=[{"name": "KEY", "value": value}])
        return parse_settings({"fabric_job_context": "pod", "fabric_job_pod": pod, "fabric_job_user": "trainer"})

    assert "hunter2" not in repr(settings("hunter2"))
    assert settings("").job_user is None
    with pytest.raises(SettingsError, match="differ in their pods' manifest"):
        check_agreement({"gpu1": settings("a"), "gpu2": settings("b")})
    with pytest.raises(SettingsError, match="fabric_job_pod must be the job's manifest"):
        parse_settings({"fabric_job_context": "pod"})


def test_a_host_may_name_its_node_but_two_hosts_may_not_be_one_node():
    given = {("a", "fabric_scheduler_node"): "x", ("b", "device_plugins_node_name"): "y"}

    assert node_names("abc", lambda *key: given.get(key)) == {"a": "x", "b": "y", "c": "c"}
    with pytest.raises(SettingsError, match="a and x are all the Node x"):
        node_names("ax", lambda *key: given.get(key))
