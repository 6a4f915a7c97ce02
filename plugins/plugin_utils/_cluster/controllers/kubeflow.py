"""What Kubeflow's controllers set: the Training Operator 1.9, Trainer 2, and the MPI Operator for v2beta1."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..._common.text import join_names
from ..._config import train_job as trainer
from ..._config.manifest import Manifest, PodTemplate, gpus_of, resources_of
from ..._config.objects import Object, field_of, items_of, name_of, quantity
from ..job_pods import Hostfile, JobPod, Refusal, Service, Workload, pod_count
from . import batch

_PYTORCH = "pytorch"
_PYTORCH_PORT, _TRAINER_PORT = 23456, 29500
_SLOTS = "OMPI_MCA_orte_set_default_slots"
_HOSTFILE_VARIABLES = {
    "OpenMPI": "OMPI_MCA_orte_default_hostfile",
    "Intel": "I_MPI_HYDRA_HOST_FILE",
    "MPICH": "HYDRA_HOST_FILE",
}


def _labels(job: str, role: str, index: int) -> dict[str, str]:
    values = {"job-name": job, "replica-type": role, "replica-index": str(index)}
    return {f"training.kubeflow.org/{key}": value for key, value in values.items()}


def _pytorch_port(pod: JobPod) -> int:
    named = (port for port in items_of(pod.container, "ports") if port.get("name") == "pytorchjob-port")
    return next((field_of(port, "containerPort", int) for port in named), _PYTORCH_PORT)


def _pytorch_refusals(template: PodTemplate) -> Iterator[Refusal]:
    role, field = template.role, f"spec.pytorchReplicaSpecs.{template.role}"
    if role not in ("Master", "Worker"):
        yield Refusal(f"a PyTorchJob has no replica type {role}", f"Rename {field} to Master or Worker.")
    if all(item["name"] != _PYTORCH for item in template.spec["containers"]):
        name = template.container["name"]
        yield Refusal(
            f"{role} has no container named {_PYTORCH}", f"In {field}, rename the container {name} to {_PYTORCH}."
        )
    if role == "Master" and template.replicas != 1:
        yield Refusal(f"it has {template.replicas} masters", f"Set {field}.replicas to 1, and make the others workers.")


def _add_elastic_variables(pod: JobPod, policy: Object, workers: list[JobPod], job: str) -> None:
    host = field_of(policy, "rdzvHost", str, f"{job}-worker-0")
    port = field_of(policy, "rdzvPort", int, _pytorch_port(workers[0] if workers else pod))
    least, most = (field_of(policy, key, int) for key in ("minReplicas", "maxReplicas"))
    given = {
        "RDZV_ENDPOINT": (f"{host}:{port}", "rdzvHost"),
        "RDZV_BACKEND": (field_of(policy, "rdzvBackend", str, "c10d"), "rdzvBackend"),
        "NNODES": (f"{least or most or len(workers)}:{most or least or len(workers)}", "minReplicas and maxReplicas"),
        "NPROC_PER_NODE": (field_of(policy, "nProcPerNode", int), "nProcPerNode"),
        "RDZV_ID": (field_of(policy, "rdzvId", str), "rdzvId"),
        "RDZV_CONF": (
            ",".join(f"{item.get('key')}={item.get('value')}" for item in items_of(policy, "rdzvConf")),
            "rdzvConf",
        ),
    }
    for name, (value, key) in given.items():
        pod.add_variables({f"PET_{name}": value} if value else {}, f"spec.elasticPolicy.{key}")


def pytorch_job(manifest: Manifest) -> Workload:
    """Each pod has a headless Service with its own name. The ranks and the master's name are set only with a Master."""
    name, spec = name_of(manifest.job), field_of(manifest.job, "spec", dict)
    workload = Workload([], is_one_job=True)
    for template in sorted(manifest.templates, key=lambda item: item.role.lower() != "master"):
        workload.refusals += _pytorch_refusals(template)
        for index in range(pod_count(template.replicas, len(workload.pods))):
            labels = _labels(name, role := template.role.lower(), index)
            workload.pods.append(JobPod.of(f"{name}-{role}-{index}", template, labels, _PYTORCH))
            workload.services.append(Service(workload.pods[-1].name, labels, needs_ready=True))
    pods, policy = workload.pods, field_of(spec, "elasticPolicy", dict)
    workers = [pod for pod in pods if pod.template.role.lower() != "master"]
    if type(spec.get("nprocPerNode")) is int:
        workload.refusals.append(Refusal("spec.nprocPerNode is a number, and must be text", "Put its value in quotes."))
    per_node = str(spec.get("nprocPerNode") or "auto")
    for rank, pod in enumerate(pods):
        if len(workers) < len(pods):
            master = {"MASTER_PORT": _pytorch_port(pods[0]), "MASTER_ADDR": pods[0].name}
            pod.add_variables({prefix + key: value for key, value in master.items() for prefix in ("", "PET_")})
            size = len(pods) * (int(per_node) if per_node.isdecimal() and len(per_node) < 9 else 1)
            pod.add_variables({"WORLD_SIZE": size, "RANK": rank, "PET_NODE_RANK": rank})
        pod.add_variables({"PET_NPROC_PER_NODE": per_node}, "spec.nprocPerNode")
        if spec.get("elasticPolicy") is None:
            pod.add_variables({"PET_NNODES": len(pods)})
        else:
            _add_elastic_variables(pod, policy, workers, name)
    return workload


def mpi_job(manifest: Manifest) -> Workload:
    """The launcher gets a hostfile of the workers. The controller corrects the DNS policy on the host network."""
    name, spec = name_of(manifest.job), field_of(manifest.job, "spec", dict)
    selector = {"training.kubeflow.org/job-name": name}
    workload = Workload([], [Service(name, selector)], is_one_job=True, volumes=("ssh-auth", "mpi-job-config"))
    for template in sorted(manifest.templates, key=lambda item: item.role != "Launcher"):
        count = field_of(spec, "mpiReplicaSpecs.Worker.replicas", int)
        names = ["launcher"] if template.role == "Launcher" else [f"worker-{at}" for at in range(pod_count(count))]
        for own in names:
            pod = JobPod.of(f"{name}-{own}", template, selector, template.spec["containers"][0]["name"])
            pod.subdomain, pod.dns_policy = name, "ClusterFirstWithHostNet" if pod.host_network else pod.dns_policy
            workload.pods.append(pod)
    implementation = field_of(spec, "mpiImplementation", str, "OpenMPI")
    if not workload.pods or workload.pods[0].template.role != "Launcher":
        workload.refusals.append(Refusal("it has no launcher", "Add spec.mpiReplicaSpecs.Launcher."))
    elif implementation not in _HOSTFILE_VARIABLES:
        choices = ", ".join(_HOSTFILE_VARIABLES)
        workload.refusals.append(
            Refusal("its MPI is not a known one", f"Set spec.mpiImplementation to one of {choices}.")
        )
    else:
        launcher, slots = workload.pods[0], field_of(spec, "slotsPerWorker", int, 1)
        members = workload.pods[not field_of(spec, "runLauncherAsWorker", bool) :]
        hosts = {f"{pod.name}.{name}.{manifest.namespace or 'default'}.svc": pod for pod in members}
        workload.hostfile = Hostfile(launcher, hosts, slots, "spec.slotsPerWorker", implementation != "OpenMPI")
        launcher.add_variables(
            {"K_MPI_JOB_ROLE": "launcher", _HOSTFILE_VARIABLES[implementation]: workload.hostfile.path}
        )
        launcher.add_variables({_SLOTS: slots} if implementation == "OpenMPI" else {})
    return workload


def _add_torch_variables(manifest: Manifest, pods: list[JobPod], per_node: object) -> None:
    name, container = name_of(manifest.job), pods[0].container
    if per_node == "auto" and not gpus_of(container):
        per_node = max(math.ceil(quantity("cpu", resources_of(container).get("cpu", 1))), 1)
    for rank, pod in enumerate(pods):
        pod.add_variables({"PET_NNODES": len(pods), "PET_NODE_RANK": rank})
        pod.add_variables({"PET_NPROC_PER_NODE": per_node}, "spec.trainer.numProcPerNode")
        pod.add_variables({"PET_MASTER_ADDR": f"{name}-{trainer.NODE}-0-0.{name}", "PET_MASTER_PORT": _TRAINER_PORT})


def _add_hostfile(workload: Workload, policy: Object, given: int) -> None:
    roles = (trainer.NODE, *[trainer.LAUNCHER] * field_of(policy, "runLauncherAsNode", bool))
    hosts = {f"{pod.name}.{pod.subdomain}": pod for pod in workload.pods if pod.template.role in roles}
    workload.volumes += ("mpi-ssh-auth", "mpi-hostfile")
    for launcher in [pod for pod in workload.pods if pod.template.role == trainer.LAUNCHER][:1]:
        own = field_of(policy, "numProcPerNode", int, 1)
        slots = given or (own if own != 1 else max(gpus_of(launcher.container), 1))
        workload.hostfile = Hostfile(launcher, hosts, slots, "spec.trainer.numProcPerNode")
        launcher.add_variables({_HOSTFILE_VARIABLES["OpenMPI"]: workload.hostfile.path, _SLOTS: slots})


def train_job(manifest: Manifest) -> Workload:
    """A TrainJob becomes a JobSet, to which the runtime's policy adds torchrun's variables or a hostfile."""
    job_set = trainer.job_set(manifest.job, manifest.runtime or trainer.BARE_RUNTIME)
    workload, policy = batch.job_set(manifest, job_set), field_of(manifest.runtime, "spec.mlPolicy", dict)
    roles = [item["name"] for item in job_set["spec"]["replicatedJobs"] if trainer.is_trainer(item)]
    pods = [pod for pod in workload.pods if pod.template.role in roles and pod.container["name"] == trainer.NODE]
    given = field_of(manifest.job, "spec.trainer", dict)
    workload.is_one_job = manifest.lacks_runtime or bool(policy.keys() - {"numNodes"})
    if manifest.lacks_runtime:
        workload.unknown = f"its {' '.join(trainer.runtime_of(manifest.job))} is not in the file"
    elif "mpi" in policy:
        _add_hostfile(workload, field_of(policy, "mpi", dict), field_of(given, "numProcPerNode", int))
    elif "torch" in policy and pods and pods[0].container.get("command") == ["tune", "run"]:
        workload.unknown = "Trainer writes torchtune's command itself"
    elif "torch" in policy and pods:
        default = field_of(policy, "torch", dict).get("numProcPerNode") or "auto"
        _add_torch_variables(manifest, pods, given.get("numProcPerNode") or default)
    elif others := sorted(policy.keys() - {"numNodes", "torch"}):
        workload.unknown = f"the variables that Trainer sets for {join_names(others)} are not known"
    reserved = {name for pod in workload.pods for name in pod.set_by_controller} - {"JOB_COMPLETION_INDEX"}
    if names := join_names([item["name"] for item in items_of(given, "env", "name") if item["name"] in reserved]):
        workload.refusals.append(Refusal(f"Trainer reserves {names}", f"Remove {names} from spec.trainer.env."))
    return workload
