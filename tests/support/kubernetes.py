"""Mocks of what the device plugins need and the lab lacks: PCI adapters, and a kubelet."""

import json
from dataclasses import asdict

import yaml
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.kubectl import run_kubectl
from ansible_collections.railyard.fabric.plugins.module_utils._observe.device_plugins import Function, NodeFacts
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.topology import build_topology
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.device_plugins.deploy import deploy
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.plan import Survey

from lab.host import PROJECT, wait_until

ROLE = PROJECT / "roles/device_plugins"
DEFAULTS = {
    name.removeprefix("device_plugins_"): value
    for name, value in yaml.safe_load((ROLE / "defaults/main.yml").read_text()).items()
}
READY = {"type": "Ready", "status": "True"}


def facts_of(record, models=None, **facts):
    """What the node's own module would say of a synthetic node. `models` gives PCI device ids other than 1021."""
    ports = record.snapshot.job.rdma.ports
    functions = (
        Function(
            port.pci.address,
            "15b3",
            (models or {}).get(port.device, "1021"),
            min(port.interfaces, default=""),
            (port.device,),
        )
        for port in ports
        if port.pci
    )
    devices = tuple(port.device for port in ports)
    healthy = {"functions": tuple(functions), "with_umad": devices, "with_uverbs": devices, "rdma_cm": True}
    return asdict(NodeFacts(**healthy | facts))


def run_role(records, *, absent=(), hosts=None, check_mode=False, **variables):
    """The role's work on the controller. `hosts` has single hosts' variables; `absent` are the unseen nodes."""
    options = {
        name: {**DEFAULTS, "facts": facts_of(record), **variables, **(hosts or {}).get(name, {})}
        for name, record in records.items()
    }
    fabrics = build_topology(Observations(records, tuple(absent)))
    return deploy(Survey(fabrics, options, tuple(absent), check_mode, (*records, *absent)), run_kubectl)


def write_sysfs(root, interfaces):
    """A ConnectX-7 for each interface, and one GPU with its driver."""
    files = {"dev/infiniband/rdma_cm": "", "sys/module/ib_core/parameters/netns_mode": "Y"}
    files |= {"sys/bus/pci/devices/0000:20:00.0/" + key: value for key, value in _ids("0x030200", "0x10de", "0x2330")}
    files["proc/driver/nvidia/gpus/0000:20:00.0/information"] = ""
    for index, interface in enumerate(interfaces):
        name, function = f"mlx5_{index}", f"sys/bus/pci/devices/0000:1{index}:00.0"
        port = f"{function}/infiniband/{name}/ports/1"
        files |= {f"{function}/{key}": value for key, value in _ids("0x020000", "0x15b3", "0x1021")}
        files |= {
            f"{function}/net/{interface}/dev_port": "0",
            f"{port}/link_layer": "Ethernet",
            f"{port}/state": "4: ACTIVE",
            f"{port}/phys_state": "5: LinkUp",
            f"sys/class/infiniband_verbs/uverbs{index}/ibdev": name,
            f"sys/class/infiniband_mad/umad{index}/ibdev": name,
        }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")
    (root / "sys/class/infiniband").mkdir()
    for device in root.glob("sys/bus/pci/devices/*/infiniband/*"):
        (device / "device").symlink_to("../..")
        (root / "sys/class/infiniband" / device.name).symlink_to(f"../../{device.relative_to(root / 'sys')}")


def _ids(*values):
    return zip(("class", "vendor", "device"), values, strict=True)


def node_object(name, address=None, labels=None, resources=None):
    amounts = {"cpu": "64", "memory": "512Gi", "pods": "110", **(resources or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}] if address else [],
            "conditions": [READY],
            "capacity": amounts,
            "allocatable": amounts,
        },
    }


def create(plane, *objects):
    plane.kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def set_status(plane, kind, name, status):
    patch = json.dumps({"status": status})
    plane.kubectl("patch", kind, name, "--namespace=kube-system", "--subresource=status", "--type=merge", "-p", patch)


def advertise(plane, node, resources):
    set_status(plane, "node", node, {"capacity": resources, "allocatable": resources})


def placed(plane):
    """Each scheduled pod by its DaemonSet and Node."""
    pods = (pod for pod in plane.get("pods") if "ownerReferences" in pod["metadata"] and "nodeName" in pod["spec"])
    return {(pod["metadata"]["ownerReferences"][0]["name"], pod["spec"]["nodeName"]): pod for pod in pods}


def run_pods(plane):
    """Do the kubelets' part until every rollout is over: report pods as ready, and let deleted ones go."""

    def rolled_out(item):
        status = item["status"]
        counts = {status.get(f"{key}NumberScheduled", 0) for key in ("desired", "updated")} | {status["numberReady"]}
        return status.get("observedGeneration") == item["metadata"]["generation"] and len(counts) == 1

    def step():
        done, pods = all(map(rolled_out, plane.get("daemonsets"))), plane.get("pods")
        for pod in pods:
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            if "deletionTimestamp" in pod["metadata"]:
                plane.kubectl("delete", "pod", name, "-n", namespace, "--force", "--ignore-not-found")
                done = False
            elif namespace == "kube-system" and "nodeName" in pod["spec"] and pod["status"]["phase"] != "Running":
                set_status(plane, "pod", name, {"phase": "Running", "conditions": [READY]})
                done = False
        return done

    wait_until(step, 120, lambda: plane.kubectl("get", "daemonsets,pods", "--all-namespaces"))
