"""Manifests of a training job for the clusters with kubelets, and a namespace to run them in."""

import contextlib
import json
import secrets
from dataclasses import dataclass

import yaml

from lab.host import PROJECT, wait_until
from lab.network import RAILS
from lab.pods.cluster import GPU, PodCluster
from lab.pods.images import IMAGE

NAME = "train"
NCCL_RANK = (PROJECT / "tests/support/programs/nccl_rank.py").read_text()


def pod_template(*, host_network=True, gpus=1, resources=None, env=None, image=IMAGE, command=None, **spec):
    """A healthy pod: on the host's network it uses the rails, and otherwise the pod network. `spec` adds fields."""
    interfaces = "eth1,eth2" if host_network else "eth0"
    variables = {"NCCL_SOCKET_IFNAME": interfaces, "GLOO_SOCKET_IFNAME": interfaces, **(env or {})}
    container = {
        "name": "trainer",
        "image": image,
        "command": command or ["sleep", "3600"],
        "env": [{"name": name, "value": value} for name, value in variables.items() if value is not None],
        "resources": {"limits": {**({GPU: gpus} if gpus else {}), **(resources or {})}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    return {
        "metadata": {"labels": {"app": NAME}},
        "spec": {
            **({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if host_network else {}),
            "subdomain": NAME,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
            **spec,
        },
    }


def rail_attachments():
    """NetworkAttachmentDefinitions named rail0 and rail1, each a macvlan on that rail."""
    for number, rail in enumerate(RAILS, 1):
        addresses = {"type": "whereabouts", "range": rail.cidr}
        config = {"cniVersion": "0.3.1", "type": "macvlan", "master": f"eth{number}", "ipam": addresses}
        yield {
            "apiVersion": "k8s.cni.cncf.io/v1",
            "kind": "NetworkAttachmentDefinition",
            "metadata": {"name": rail.bridge},
            "spec": {"config": json.dumps(config)},
        }


def on_secondary_networks(networks="rail0,rail1", env=None, **options):
    """A healthy pod on the pod network that has the rails as net1 and net2. It needs `rail_attachments`."""
    interfaces = dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "net1,net2")
    template = pod_template(host_network=False, env=interfaces | (env or {}), **options)
    template["metadata"]["annotations"] = {"k8s.v1.cni.cncf.io/networks": networks}
    return template


def job_manifest(template=None, replicas=2):
    """A headless Service and an indexed Job with one pod to a node. Pod N has the name `train-N.train`."""
    template, labels = template or pod_template(), {"app": NAME}
    apart = [{"labelSelector": {"matchLabels": dict(labels)}, "topologyKey": "kubernetes.io/hostname"}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    job = {"completionMode": "Indexed", "completions": replicas, "parallelism": replicas, "backoffLimit": 0}
    job["template"] = {**template, "spec": {"affinity": affinity, **template["spec"]}}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME}, "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": NAME}, "spec": job},
    ]


def write_manifest(path, documents):
    path.write_text(yaml.safe_dump_all(documents, sort_keys=False))
    return path


@dataclass
class Namespace:
    cluster: PodCluster
    name: str

    def kubectl(self, *arguments, stdin=""):
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, kinds, *options):
        return self.cluster.get(kinds, "--namespace", self.name, *options)

    def create(self, *objects):
        self.kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def wait_for_pods(self, count, phase="Running"):
        """The names of the pods in that phase, once there are so many. An indexed Job's are in its order."""

        def names():
            return sorted(pod["metadata"]["name"] for pod in self.get("pods") if pod["status"]["phase"] == phase)

        wait_until(lambda: len(names()) == count, self.cluster.boot_timeout_s, lambda: self.kubectl("events"))
        return names()

    def sh(self, pod, script, stdin=""):
        return self.kubectl("exec", "--stdin", pod, "--", "sh", "-ec", script, stdin=stdin)


@contextlib.contextmanager
def new_namespace(cluster):
    """A namespace that the cluster's kubeconfig names until the end, when its pods are gone and their GPUs free."""
    namespace = Namespace(cluster, f"team-{secrets.token_hex(3)}")
    cluster.kubectl("create", "namespace", namespace.name)
    namespace.kubectl("wait", "--for=create", "serviceaccount/default", "configmap/kube-root-ca.crt", "--timeout=60s")
    cluster.kubeconfig.write_text(cluster.kubeconfig_for(None, namespace.name).read_text())
    try:
        yield namespace
    finally:
        print(namespace.kubectl("events"))
        # The namespace's controller would take five seconds to begin.
        cluster.kubectl("delete", "namespace", namespace.name, "--wait=false")
        namespace.kubectl("delete", "pods", "--all", "--now", "--timeout=120s")
