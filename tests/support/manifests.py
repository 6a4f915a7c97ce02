"""Synthetic manifests of training jobs, each healthy unless a test changes it."""

from __future__ import annotations

import copy

import yaml

SHM = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
TORCHRUN = ["torchrun", "train.py"]


def variables(**values):
    return [
        {"name": name, **(value if isinstance(value, dict) else {"value": value})} for name, value in values.items()
    ]


def shell(text):
    return ["bash", "-c", text]


def template(command=TORCHRUN, gpus=4, name="pytorch", spec=None, metadata=None, limits=None, **fields):
    container = {
        "name": name,
        "image": "trainer",
        **({"command": command} if command else {}),
        "resources": {"limits": {**({"nvidia.com/gpu": gpus} if gpus else {}), **(limits or {})}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        **fields,
    }
    return copy.deepcopy({"metadata": metadata or {}, "spec": {"containers": [container], **SHM, **(spec or {})}})


def manifest(version, kind, spec, name="train"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pytorch_job(master, worker=None, workers=1, **spec):
    replicas = {"Master": {"replicas": 1, "template": master}} if master else {}
    replicas["Worker"] = {"replicas": workers, "template": worker or copy.deepcopy(master)}
    return manifest("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": replicas, **spec})


def mpi_job(command, env=(), worker=None, slots=4, **spec):
    launcher = template(command, gpus=0, name="launcher", env=list(env))
    replicas = {"Launcher": {"template": launcher}, "Worker": {"replicas": 2, "template": worker or template(None)}}
    return manifest("kubeflow.org/v2beta1", "MPIJob", {"slotsPerWorker": slots, "mpiReplicaSpecs": replicas, **spec})


def job_spec(pod, pods=2, **spec):
    return {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": pod, **spec}


def indexed_job(pod, pods=2, **spec):
    pod = {**pod, "spec": {"subdomain": "peers", "restartPolicy": "Never", **pod["spec"]}}
    return manifest("batch/v1", "Job", job_spec(pod, pods, **spec))


def service(name="peers", selector=None, **spec):
    return manifest("v1", "Service", {"clusterIP": "None", "selector": selector or {"job-name": "train"}, **spec}, name)


def job_set(pod, pods=2, replicas=1, **spec):
    jobs = [{"name": "node", "replicas": replicas, "template": {"spec": job_spec(pod, pods)}}]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs, **spec})


def runtime(policy=None, pod=None):
    def job(name, is_trainer):
        labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"} if is_trainer else {}
        own = copy.deepcopy(pod) or template(None, gpus=0, name="node")
        return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": own}}}

    policy = policy or {"torch": {}}
    jobs = [job("node", False), job("launcher", True)] if "mpi" in policy else [job("node", True)]
    spec = {"mlPolicy": {"numNodes": 1, **policy}, "template": {"spec": {"replicatedJobs": jobs}}}
    return manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", spec, "distributed")


def train_job(command=TORCHRUN, spec=None, **trainer):
    trainer = {"command": command, "numNodes": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 4}}, **trainer}
    spec = {"runtimeRef": {"name": "distributed"}, "trainer": trainer, **(spec or {})}
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", spec)


def as_yaml(*documents):
    return yaml.safe_dump_all(documents, sort_keys=False, width=200)
