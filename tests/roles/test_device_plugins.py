"""The device plugins on a real control plane. The adapters, the GPUs and all that a kubelet reports are synthetic."""

import base64
import json
import os
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import RailyardError, SettingsError

from lab.host import wait_until
from lab.kubernetes import CONTEXT, ControlPlane
from lab.namespaces import NamespaceCluster
from lab.network import MANAGEMENT
from lab.software import oldest_ansible
from tests.support import synthetic
from tests.support.kubernetes import (
    ROLE,
    advertise,
    create,
    node_object,
    placed,
    run_pods,
    run_role,
    set_status,
    write_sysfs,
)
from tests.support.removal import remove
from tests.support.runs import play, provision

RDMA, GPU = "railyard-rdma-fabric", "railyard-gpu-fabric"
HEALTHY = {"rdma/fabric": "256", "nvidia.com/gpu": "2"}
TAG = ("--tags", "kubernetes")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def plane(control_plane, monkeypatch):
    monkeypatch.setenv("PATH", f"{control_plane.programs}:{os.environ['PATH']}")
    monkeypatch.setenv("KUBECACHEDIR", str(control_plane.directory))
    yield control_plane
    for kinds in ("daemonsets,configmaps,nodes,events", "pods"):
        control_plane.kubectl("delete", kinds, "--all", "--all-namespaces", "--force", "--wait=false")


@pytest.fixture
def apply(plane):
    access = {"mode": "apply", "kubeconfig": str(plane.kubeconfig), "context": CONTEXT, "timeout": 0}
    return lambda records, **variables: run_role(records, **access | variables)


def versions(plane):
    """The controller writes a DaemonSet's status all the time, so its generation stands for its version."""
    items = (item["metadata"] | {"kind": item["kind"]} for item in plane.get("daemonsets,configmaps"))
    ours = (item for item in items if item["name"].startswith("railyard-"))
    return {(item["kind"], item["name"]): item.get("generation", item["resourceVersion"]) for item in ours}


def uids(plane, name):
    return {pod["metadata"]["uid"] for (owner, _node), pod in placed(plane).items() if owner == name}


def wait_for_pods(plane, *wanted):
    wait_until(lambda: set(wanted) <= placed(plane).keys(), 60, lambda: plane.kubectl("get", "pods", "-A"))


def test_plugins_are_applied_once_rolled_on_change_and_withdrawn(plane, apply):
    records = synthetic.cluster(2)
    create(plane, node_object("gpu1"), node_object("ip-2", "198.51.100.2"), node_object("outsider"))
    foretold = apply(records, check_mode=True).changes
    assert not versions(plane)
    assert apply(records).changes == foretold != []
    run_pods(plane)
    assert placed(plane).keys() == {(name, node) for name in (RDMA, GPU) for node in ("gpu1", "ip-2")}

    for node in ("gpu1", "ip-2"):
        advertise(plane, node, HEALTHY)
    plane.kubectl("annotate", "configmap", RDMA, "-n", "kube-system", "theirs=kept")
    before = versions(plane)
    for again in (apply(records), apply({"gpu2": records["gpu2"]}, absent=["gpu1"])):
        assert (again.changes, again.problems) == ([], [])
    assert versions(plane) == before

    old = {name: uids(plane, name) for name in (RDMA, GPU)}
    renamed = apply(records, hosts={"gpu2": {"resource": "hca"}})
    assert [change.path for change in renamed.changes] == [f"configmap/{RDMA}", f"daemonset/{RDMA}"]
    assert "theirs: kept" in renamed.changes[0].new
    assert {problem.host for problem in renamed.problems} == {"gpu1", "gpu2"}
    run_pods(plane)
    assert not uids(plane, RDMA) & old[RDMA]
    assert uids(plane, GPU) == old[GPU]

    apply({"gpu1": records["gpu1"]}, offer=["rdma"])
    (config,) = (item for item in plane.get("configmaps") if item["metadata"]["name"] == RDMA)
    assert list(config["data"]) == ["gpu1.json"]
    assert versions(plane).keys() == {("DaemonSet", RDMA), ("ConfigMap", RDMA)}

    plane.kubectl("create", "--filename", ROLE / "files/example-pod.yml")
    wait_until(
        lambda: plane.kubectl("get", "pod", "railyard-example", "-o", "jsonpath={.spec.nodeName}") in ("gpu1", "ip-2"),
        60,
        lambda: plane.kubectl("describe", "pod", "railyard-example"),
    )


def test_each_node_without_capacity_gets_its_own_cause(plane, apply):
    records = synthetic.cluster(6, gpus=0)
    records["gpu4"] = synthetic.node(4)
    full = node_object("gpu5", resources={"pods": "0"})
    create(plane, *(node_object(f"gpu{number}") for number in range(1, 5)), full)
    apply(records)
    wait_for_pods(plane, (GPU, "gpu4"), *((RDMA, f"gpu{number}") for number in range(1, 5)))
    pods = {place: pod["metadata"]["name"] for place, pod in placed(plane).items()}
    for node in ("gpu1", "gpu2", "gpu4"):
        set_status(plane, "pod", pods[RDMA, node], {"conditions": [{"type": "Ready", "status": "True"}]})
        advertise(plane, node, {"rdma/fabric": "0" if node == "gpu2" else "256"})
    crash = {"exitCode": 1, "message": "Incompatible strategy detected auto\ninvalid device discovery strategy\n"}
    states = {
        (RDMA, "gpu3"): {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such host"}}},
        (GPU, "gpu4"): {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": crash}},
    }
    for place, state in states.items():
        container = {"name": "plugin", "image": "x", "imageID": "", "ready": False, "restartCount": 0, **state}
        set_status(plane, "pod", pods[place], {"containerStatuses": [container]})

    outcome = apply(records, timeout=1)
    reported = {problem.host: f"{problem.cause} {problem.evidence}" for problem in outcome.problems}
    expected = {
        "gpu2": "selector matches no device",
        "gpu3": "k8s-rdma-shared-dev-plugin:v1.5.3 cannot be pulled. no such host",
        "gpu4": "not the default runtime",
        "gpu5": "Too many pods",
        "gpu6": "not in the Kubernetes cluster",
    }
    assert reported.keys() == expected.keys()
    assert [reported[host] for host in expected if expected[host] not in reported[host]] == []
    assert outcome.notes == ["rdma/fabric is advertised on gpu1."]


def test_operators_are_left_alone_and_a_refusal_is_quoted(plane, apply):
    def theirs(name, node_selector):
        volumes = [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]
        pod = {"containers": [{"name": "plugin", "image": "example.com/plugin:1"}], "volumes": volumes}
        pod |= {"nodeSelector": node_selector, "tolerations": [{"operator": "Exists"}]}
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}

    label = "nvidia.com/gpu.deploy.device-plugin"
    create(
        plane,
        node_object("gpu1", labels={label: "true"}, resources={"rdma/theirs": "63", "nvidia.com/gpu": "2"}),
        node_object("gpu2", labels={label: "paused-for-driver-upgrade"}, resources={"rdma/theirs": "63"}),
        node_object("gpu3", labels={label: "false"}, resources={"rdma/theirs": "63"}),
        theirs("nvidia-device-plugin-daemonset", {label: "true"}),
        theirs("rdma-shared-dp-ds", {}),
    )
    wait_for_pods(plane, *(("rdma-shared-dp-ds", f"gpu{number}") for number in (1, 2, 3)))
    records = synthetic.cluster(3)
    (change,) = apply(records, runtime_class="absent").changes
    assert json.loads(yaml.safe_load(change.new)["metadata"]["annotations"]["railyard.fabric/hosts"]) == {
        "gpu3": "gpu3"
    }
    wait_until(lambda: "FailedCreate" in plane.kubectl("get", "events", "-A"), 60, lambda: "No pod was refused.")
    causes = {problem.host: problem.cause for problem in apply(records, runtime_class="absent").problems}
    assert causes.keys() == {"gpu2", "gpu3"}
    assert "left to the DaemonSet default/nvidia-device-plugin-daemonset" in causes["gpu2"]
    assert 'RuntimeClass "absent" not found' in causes["gpu3"]


def test_the_wrong_cluster_is_refused_before_anything_changes(plane, apply):
    create(plane, node_object("web1"))
    with pytest.raises(SettingsError, match="no Node for gpu1; it has web1"):
        apply(synthetic.cluster(1))
    with pytest.raises(RailyardError, match=r"failed on the controller: .*typo.* device_plugins_context"):
        apply(synthetic.cluster(1), context="typo")
    assert not versions(plane)


def give_hardware(nodes, directory):
    """Cover each node's sysfs with a synthetic one, in which eth0 is an RDMA adapter too."""
    write_sysfs(directory, ["eth0", "eth1", "eth2"])
    archive = subprocess.run(["tar", "-cC", directory, "."], capture_output=True, check=True).stdout
    script = """
        mkdir /run/synthetic /dev/infiniband
        base64 -d | tar -xC /run/synthetic
        for path in sys proc/driver dev/infiniband; do mount --bind /run/synthetic/$path /$path; done
    """
    nodes.each(lambda node: nodes.sh(node, script, stdin=base64.b64encode(archive).decode()))


def test_the_playbook_renders_applies_and_checks(plane, tmp_path):
    create(plane, node_object("node1"), node_object("worker-b", "198.51.100.2"))
    access = {"device_plugins_kubeconfig": str(plane.kubeconfig), "device_plugins_timeout": 0}
    with NamespaceCluster(2) as nodes:
        give_hardware(nodes, tmp_path / "hardware")
        # The controller inherits what `all` has. As nobody, it could neither write the files nor read the kubeconfig.
        everyone = tmp_path / "all.json"
        everyone.write_text(json.dumps({"all": {"vars": {"ansible_become": True, "ansible_become_user": "nobody"}}}))
        options = ("-i", str(everyone), *TAG)
        nodes.write_inventory(ansible_become_user="root", device_plugins_dir=str(tmp_path / "manifests"), **access)

        oldest = {"PATH": f"{oldest_ansible()}:/usr/bin:/bin"}
        provision(nodes, *options, environment=oldest, device_plugins_mode="render")
        config_map, _daemon_set = yaml.safe_load_all((tmp_path / f"manifests/{RDMA}.yml").read_text())
        assert json.loads(config_map["data"]["node2.json"])["configList"][0]["selectors"] == {
            "ifNames": ["eth1", "eth2"]
        }
        accepted = plane.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", tmp_path / "manifests")
        assert accepted.count("created") == 3

        dry = provision(nodes, *options, "--check", "--diff", device_plugins_mode="apply")
        assert dry.recap("changed")
        assert "+  worker-b.json:" in dry.output
        assert not versions(plane)

        nodes.sh("node2", "mv /sys/class/infiniband_mad /sys/class/unloaded")
        first = play(nodes, "playbooks/provision.yml", *options, device_plugins_mode="apply")
        assert first.recap("failed") == {"node1", "node2"}
        assert "FAIL  device plugins  node2\n\n  The RDMA plugin skips a device that has no umad" in first.output

        run_pods(plane)
        advertise(plane, "node1", HEALTHY)
        before = versions(plane)
        # node2 runs kubectl, and reaches the API server's loopback port through Ansible's ssh connection.
        kubeconfig = plane.kubectl("config", "view", "--raw", "--flatten")
        address = urlsplit(yaml.safe_load(kubeconfig)["clusters"][0]["cluster"]["server"]).netloc
        nodes.sh("node2", f"ln -sf {plane.programs}/kubectl /usr/local/bin; cat > /root/lab.conf", stdin=kubeconfig)
        nodes.write_inventory(
            {"node2": {"ansible_ssh_extra_args": f"-R {address}:{address}"}},
            device_plugins_mode="apply",
            device_plugins_kubectl_host="node2",
            device_plugins_kubeconfig="~/lab.conf",
        )
        second = provision(nodes, *TAG, "--limit", "node1")
        assert not second.recap("changed")
        assert "rdma/fabric is advertised on node1." in second.output
        assert versions(plane) == before

        nodes.disconnect()
        nodes.switch.ip(f"link set {MANAGEMENT.port(1)} down")
        nodes.sh("node2", "mv /sys/class/unloaded /sys/class/infiniband_mad")
        advertise(plane, "worker-b", HEALTHY)
        third = play(nodes, "playbooks/provision.yml", *TAG, environment=oldest)
        assert (third.recap("unreachable"), third.recap("failed"), third.recap("changed")) == ({"node1"}, set(), set())
        assert "rdma/fabric is advertised on node2." in third.output
        assert versions(plane) == before

        nodes.switch.ip(f"link set {MANAGEMENT.port(1)} up")
        assert remove(nodes, *TAG).recap("changed")
        assert not versions(plane)
        assert not remove(nodes, environment=oldest).recap("changed")
