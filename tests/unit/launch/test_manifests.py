"""Preflight of synthetic Kubernetes manifests. Each fault's printed fix is applied, and must then give a pass."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli import patch as patch_command
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli import preflight as preflight_command
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.job_names import name_faults
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest import parse_manifest
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.kubernetes.check import is_manifest

from lab.host import PROJECT
from tests.support import manifests as m
from tests.support.ansible import ansible
from tests.support.manifests import shell, template, variables

NETWORKS = "k8s.v1.cni.cncf.io/networks"
FAIRSEQ = (
    "fairseq-train data --distributed-world-size 8 --distributed-rank $(RANK) "
    "--distributed-init-method tcp://$(MASTER_ADDR):$(MASTER_PORT)"
)
STATIC = (
    "torchrun --nnodes 2 --nproc_per_node 4 --node_rank $(JOB_COMPLETION_INDEX) --master_addr train-0.peers train.py"
)
C10D = "torchrun --nproc_per_node 4 --nnodes 2 --rdzv_backend c10d --rdzv_endpoint train-0.peers:29400 train.py"
IN_JOB_SET = STATIC.replace("train-0.peers", "train-node-0-0.train")
SECRET = {"valueFrom": {"secretKeyRef": {"name": "job", "key": "value"}}}
PROBE = {"readinessProbe": {"httpGet": {"port": 8000}}}
MPI = {"mpi": {"runLauncherAsNode": True}}


def pytorch(command=m.TORCHRUN, **options):
    return [m.pytorch_job(template(command.split() if isinstance(command, str) else command, **options))]


def indexed(command=STATIC, **options):
    return [m.indexed_job(template(command.split() if isinstance(command, str) else command, **options)), m.service()]


def field(path):
    return {"valueFrom": {"fieldRef": {"fieldPath": path}}}


INDEX = variables(I=field("metadata.annotations['batch.kubernetes.io/job-completion-index']"))


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "job"}, "data": data}


def with_script(text):
    volumes = {"volumes": [*m.SHM["volumes"], {"name": "scripts", "configMap": {"name": "job"}}]}
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "scripts", "mountPath": "/scripts"}]
    return [*pytorch("bash /scripts/run.sh", spec=volumes, volumeMounts=mounts), config_map(**{"run.sh": text})]


def leader_and_worker(**worker):
    def job(name, rank):
        command = f"torchrun --nnodes 2 --nproc_per_node 4 --node_rank {rank} --master_addr train-leader-0-0.train a.py"
        return {"name": name, "template": {"spec": m.job_spec(template(command.split()), 1)}}

    return [m.job_set(template(), replicatedJobs=[job("leader", 0), job("worker", 1) | worker])]


def with_id(text):
    return C10D.replace("torchrun", f"torchrun --rdzv_id {text}")


def main(argv):
    return {"preflight": preflight_command, "patch": patch_command}[argv[0]].run(parse_arguments(argv))


class Preflight:
    """The command, run in this process on one file."""

    def __init__(self, path, capfd):
        self.path, self._capfd, self.output = path, capfd, ""

    def __call__(self, documents=None, *options):
        if documents:
            self.path.write_text(m.as_yaml(*documents))
        status = main(["preflight", str(self.path), "--json", *options])
        out, err = self._capfd.readouterr()
        self.output = out + err
        report = json.loads(out)
        assert status == {"pass": 0, "fail": 1, "incomplete": 3}[report["verdict"]]
        return report

    def apply(self, report):
        """Run the printed patches, and return the steps that are only words."""
        steps = [step for finding in report["findings"] for step in finding["fix"]]
        for words in (shlex.split(step["command"]) for step in steps if "command" in step):
            assert main(words[words.index("patch") :]) == 0
        self._capfd.readouterr()
        return [step["text"] for step in steps if "command" not in step]


@pytest.fixture
def preflight(tmp_path, monkeypatch, capfd):
    """A preflight whose kubectl has no cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return Preflight(tmp_path / "job.yaml", capfd)


def codes(report):
    return [(item["code"], item["severity"]) for item in report["findings"]]


def is_clean(report):
    return (report["verdict"], report["findings"]) == ("pass", [])


HEALTHY = {
    "torchrun takes the operator's variables": pytorch(),
    "every interface but loopback": pytorch(env=variables(NCCL_SOCKET_IFNAME="^docker,lo")),
    "a program with one GPU takes RANK": pytorch("python train.py", gpus=1),
    "the host network with the cluster's DNS": pytorch(
        spec={"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    ),
    "a Secret that the ranks do not need": pytorch(
        env=variables(HF_TOKEN=SECRET), envFrom=[{"secretRef": {"name": "a"}}]
    ),
    "the master's full name": pytorch("torchrun --master_addr train-master-0.default.svc.cluster.local train.py"),
    "accelerate": pytorch(
        shell(
            "accelerate launch --multi_gpu --num_machines $PET_NNODES --num_processes $((PET_NNODES * 4)) "
            "--machine_rank $RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT train.py"
        )
    ),
    "a script in a ConfigMap": with_script("torchrun --nproc_per_node $(nvidia-smi -L | wc -l) train.py\n"),
    "elastic": [m.pytorch_job(None, template(), 3, elasticPolicy={"minReplicas": 2, "maxReplicas": 4})],
    "an Indexed Job": indexed(),
    "the Job's UID as the ID": indexed(with_id("$(U)"), env=variables(U=field("metadata.labels['controller-uid']"))),
    "a launch that is waited for": pytorch(shell("torchrun train.py & wait")),
    "a Service that does not wait for the probe": [indexed(**PROBE)[0], m.service(publishNotReadyAddresses=True)],
    "an Indexed Job with c10d": indexed(C10D),
    "a rank from the host name": indexed(shell(STATIC.replace("$(JOB_COMPLETION_INDEX)", "${HOSTNAME##*-}"))),
    "a size from a ConfigMap": [
        *indexed(STATIC.replace("nnodes 2", "nnodes $(N)"), envFrom=[{"configMapRef": {"name": "job"}}]),
        config_map(N="2"),
    ],
    "a JobSet": [m.job_set(template(IN_JOB_SET.split()))],
    "a JobSet of one-pod Jobs, with a coordinator": [
        m.job_set(
            template(
                env=variables(
                    PET_NPROC_PER_NODE="4",
                    PET_NNODES=field("metadata.labels['jobset.sigs.k8s.io/global-replicas']"),
                    PET_NODE_RANK=field("metadata.annotations['jobset.sigs.k8s.io/job-global-index']"),
                    PET_MASTER_ADDR=field("metadata.labels['jobset.sigs.k8s.io/coordinator']"),
                )
            ),
            pods=1,
            replicas=3,
            coordinator={"replicatedJob": "node"},
        )
    ],
    "a JobSet of separate jobs": [
        m.job_set(
            template(
                IN_JOB_SET.replace("node-0-0", "node-$(JOB)-0").split(),
                env=variables(JOB=field("metadata.labels['jobset.sigs.k8s.io/job-index']")),
            ),
            replicas=2,
        )
    ],
    "a TrainJob": [m.train_job(), m.runtime()],
    "a TrainJob with MPI": [m.train_job(["mpirun", "-np", "8", "python", "train.py"]), m.runtime(MPI)],
    "an MPIJob on the host network": [
        m.mpi_job(["mpirun", "./all_reduce"], worker=template(None, spec={"hostNetwork": True}))
    ],
    "torchrun under mpirun": [
        m.mpi_job(["mpirun", "-npernode", "1", *C10D.replace("-0.peers", "-worker-0.train").split()])
    ],
    "an MPIJob that counts its hostfile": [m.mpi_job(shell("mpirun -np $(($(wc -l < /etc/mpi/hostfile) * 4)) ./a"))],
}


@pytest.mark.parametrize("documents", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_job_passes(preflight, documents):
    assert is_clean(report := preflight(documents)), report


@pytest.mark.parametrize(
    "command",
    [FAIRSEQ.split(), shell(FAIRSEQ), shell("cd /w\n" + FAIRSEQ.replace("$(RANK)", "$RANK")), FAIRSEQ.split()[:6]],
    ids=["no shell", "the kubelet expands", "the shell expands", "no init method"],
)
def test_fairseq_needs_0_and_4_and_not_each_pods_rank(preflight, tmp_path, command):
    report = preflight(pytorch(command))
    (finding,) = report["findings"]
    assert (report["verdict"], finding["code"]) == ("fail", "rank-layout")
    assert "--distributed-rank must be 0 and 4 on train-master-0 and train-worker-0." in finding["evidence"]
    assert preflight.apply(report) == []
    assert is_clean(preflight())

    # A real shell runs the worker's patched command, with a mock fairseq that prints its arguments.
    worker = yaml.safe_load(preflight.path.read_text())["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    given = {"RANK": "1", "MASTER_ADDR": "train-master-0", "MASTER_PORT": "23456", "PATH": f"{tmp_path}:/bin"}
    *program, script = worker["spec"]["containers"][0]["command"]
    for name, value in given.items():
        script = script.replace(f"$({name})", value)
    (tmp_path / "fairseq-train").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "fairseq-train").chmod(0o755)
    printed = subprocess.run([*program, script], env=given, capture_output=True, text=True, check=True).stdout
    assert (
        printed.split()
        == FAIRSEQ.replace("$(RANK)", "4").replace("$(MASTER_ADDR):$(MASTER_PORT)", "train-master-0:23456").split()[1:]
    )


PATCHED = {
    "more workers than GPUs": ("rank-layout", pytorch("torchrun --nproc_per_node=8 train.py")),
    "arguments apart from the command": ("rank-layout", pytorch("torchrun", args=["--nnodes", "3", "train.py"])),
    "WORLD_SIZE as the number of nodes": (
        "rank-layout",
        [m.pytorch_job(template(shell("torchrun --nnodes $WORLD_SIZE train.py")), nprocPerNode="4")],
    ),
    "a stale size in a variable": (
        "rank-layout",
        pytorch(shell("torchrun --nnodes=$N train.py"), env=variables(N="4")),
    ),
    "standalone": ("rank-layout", pytorch("torchrun --standalone train.py")),
    "one node in two pods": ("rank-layout", pytorch("torchrun --nnodes 1 --node_rank 0 train.py")),
    "no node rank": ("rank-layout", indexed(STATIC.replace("--node_rank $(JOB_COMPLETION_INDEX) ", ""))),
    "fairseq with Slurm's port": (
        "master-address",
        indexed(
            "fairseq-train --distributed-port 1 --distributed-world-size 2 --distributed-rank $(I)", gpus=1, env=INDEX
        ),
    ),
    "one RANK for all": (
        "rank-layout",
        indexed(
            "python train.py",
            gpus=1,
            env=variables(RANK="0", WORLD_SIZE="2", MASTER_ADDR="train-0.peers", MASTER_PORT="1234"),
        ),
    ),
    "a variable that no shell expands": ("launcher-config", pytorch("torchrun --node_rank=$RANK train.py")),
    "a variable that is set too late": (
        "launcher-config",
        pytorch("torchrun --node_rank=$(NODE) train.py", env=variables(NODE="$(RANK)")),
    ),
    "a random ID": ("rank-layout", indexed(shell(with_id("$RANDOM")))),
    "the pod's name as the ID": ("rank-layout", indexed(with_id("$(P)"), env=variables(P=field("metadata.name")))),
    "the pod's UID in a script": ("rank-layout", indexed(shell(with_id("$P")), env=variables(P=field("metadata.uid")))),
    "a random port": ("rank-layout", pytorch(shell("torchrun --master_port $((RANDOM + 1024)) train.py"))),
    "a misspelt option": ("launcher-config", pytorch("torchrun --nprocs_per_node 4 train.py")),
    "localhost": ("master-address", pytorch("torchrun --master_addr localhost train.py")),
    "another job's master": ("master-address", pytorch(shell("torchrun --master_addr old-master-0 train.py"))),
    "another job's rendezvous": ("master-address", indexed(C10D.replace("train-0", "old-0"))),
    "a worker as the master": ("master-address", pytorch("torchrun --master_addr train-worker-0 train.py")),
    "a host name without its subdomain": ("master-address", indexed(STATIC.replace(".peers", ""))),
    "the Service of all pods": ("master-address", indexed(STATIC.replace("train-0.", ""))),
    "no subdomain": ("master-address", indexed(spec={"subdomain": ""})),
    "c10d with no endpoint": ("master-address", indexed(C10D.replace("--rdzv_endpoint train-0.peers:29400", ""))),
    "the host network": ("pod-name-unresolved", pytorch(spec={"hostNetwork": True})),
    "the host network in a runtime": (
        "pod-name-unresolved",
        [m.train_job(), m.runtime(pod=template(None, 0, "node", {"hostNetwork": True}))],
    ),
    "the node's DNS": ("pod-name-unresolved", [m.job_set(template(IN_JOB_SET.split(), spec={"dnsPolicy": "Default"}))]),
    "a small /dev/shm": ("shm-small", pytorch(spec={"volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "64Mi"}}]})),
    "a small /dev/shm/": (
        "shm-small",
        pytorch(
            spec={"volumes": [{"name": "small", "emptyDir": {"sizeLimit": "64Mi"}}]},
            volumeMounts=[{"name": "small", "mountPath": "/dev/shm/"}],
        ),
    ),
    "RDMA on the workers only": (
        "rdma-device-access",
        [m.pytorch_job(template(), template(limits={"rdma/fabric": 1}))],
    ),
    "networks on the workers only": (
        "replica-mismatch",
        [m.pytorch_job(template(), template(metadata={"annotations": {NETWORKS: "rail0, rail1"}}))],
    ),
    "a count that a script assigns": (
        "rank-layout",
        pytorch(shell("set -e\nN=8\ntorchrun \\\n  --nproc_per_node $N \\\n  train.py\n")),
    ),
}


@pytest.mark.parametrize(("code", "documents"), PATCHED.values(), ids=PATCHED)
def test_a_fault_passes_after_its_printed_patch(preflight, code, documents):
    report = preflight(documents)
    assert codes(report) == [(code, "error")]
    assert preflight.apply(report) == []
    assert is_clean(preflight())


# Each has the words of the fix, and the edit of the file that they ask for.
IN_WORDS = {
    "nprocPerNode": (
        "rank-layout", [m.pytorch_job(template(), nprocPerNode="8")],
        'Set spec.nprocPerNode to "4".', ("'8'", "'4'"),
    ),
    "too few elastic workers": (
        "rank-layout", [m.pytorch_job(None, template(), 2, elasticPolicy={"minReplicas": 3, "maxReplicas": 3})],
        "Set spec.elasticPolicy.minReplicas and maxReplicas to 2.", ("Replicas: 3", "Replicas: 2"),
    ),
    "numProcPerNode": (
        "rank-layout", [m.train_job(numProcPerNode=8), m.runtime()],
        "Set spec.trainer.numProcPerNode to 4.", ("Node: 8", "Node: 4"),
    ),
    "a TrainJob's command": (
        "rank-layout", [m.train_job(["torchrun", "--nnodes=3", "train.py"]), m.runtime()],
        "In spec.trainer.command, use `--nnodes 2`.", ("nnodes=3", "nnodes=2"),
    ),
    "a reserved variable": (
        "pod-not-admitted", [m.train_job(env=variables(PET_NNODES="2")), m.runtime()],
        "Remove PET_NNODES from spec.trainer.env.", ("PET_NNODES", "OTHER"),
    ),
    "slots": (
        "rank-layout", [m.mpi_job(["mpirun", "-np", "8", "./a"], slots=1)],
        "Set spec.slotsPerWorker to 4.", ("Worker: 1", "Worker: 4"),
    ),
    "more ranks than workers hold": (
        "rank-layout", [m.mpi_job(["mpirun", "-np", "16", "./a"])],
        "In the command of Launcher, use `-np 8`.", ("'16'", "'8'"),
    ),
    "localhost for mpirun's ranks": (
        "master-address", [m.mpi_job(["mpirun", "-x", "MASTER_ADDR=localhost", "./a"])],
        "In the command of Launcher, use `-x MASTER_ADDR=train-worker-0.train`.", ("localhost", "train-worker-0.train"),
    ),
    "a generated name": (
        "master-address", [{**m.job_set(template(IN_JOB_SET.split())), "metadata": {"generateName": "train"}}],
        "Give the job a metadata.name in place of generateName, since its pods' names come from it. Check again.",
        ("generateName", "name"),
    ),
    "a ConfigMap's script": (
        "rank-layout", with_script("torchrun --nnodes 4 train.py"),
        "In the ConfigMap's script /scripts/run.sh, use `--nnodes 2`.", ("nnodes 4", "nnodes 2"),
    ),
    "parallelism": (
        "rank-layout", [m.indexed_job(template(STATIC.split()), parallelism=1), m.service()],
        "Set its `parallelism` to 2.", ("parallelism: 1", "parallelism: 2"),
    ),
    "a Service with a cluster IP": (
        "pod-name-unresolved", [indexed()[0], m.service(clusterIP="10.0.0.1")],
        "In the Service peers, set spec.clusterIP to None. Delete it first if it exists.", ("10.0.0.1", "None"),
    ),
    "the container's name": (
        "pod-not-admitted", [m.pytorch_job(template(name="main"), template())],
        "In spec.pytorchReplicaSpecs.Master, rename the container main to pytorch.", ("name: main", "name: pytorch"),
    ),
    "the job's name": (
        "pod-not-admitted", [{**pytorch()[0], "metadata": {"name": "My_Job"}}],
        "Give it a metadata.name of lower-case letters, digits and hyphens, with a letter first.", ("My_Job", "my-job"),
    ),
    **{
        f"the name {name}": (
            "pod-not-admitted", [{**job, "metadata": {"name": name}}],
            "Give it a metadata.name of lower-case letters, digits and hyphens, with a letter first.", (name, "train"),
        )
        for name, job in (("llama-3.1", m.mpi_job(["mpirun", "./a"])), ("7b-train", pytorch()[0]))
    },
    "no room for a pod's suffix": (
        "pod-not-admitted", [{**m.train_job(), "metadata": {"name": "a" * 49}}, m.runtime()],
        "Shorten metadata.name by 1 characters or more.", ("a" * 49, "a" * 48),
    ),
    **{
        f"the restartPolicy {policy}": (
            "pod-not-admitted", indexed(spec={"restartPolicy": policy}),
            "In the template of train, set `restartPolicy: Never`.", (f"Policy: {policy or 'null'}", "Policy: Never"),
        )
        for policy in ("Always", None)
    },
    **{
        f"{name} is lo": ("ifname-not-fabric", documents, f"Set {name} to eth0.", (f"{name}=lo", f"{name}=eth0"))
        for name, documents in (
            ("NCCL_SOCKET_IFNAME", [m.mpi_job(["mpirun", "-x", "NCCL_SOCKET_IFNAME=lo", "./a"])]),
            ("GLOO_SOCKET_IFNAME", pytorch(shell("GLOO_SOCKET_IFNAME=lo torchrun train.py"), gpus=0)),
        )
    },
    "loopback in env": (
        "ifname-not-fabric", pytorch(env=variables(NCCL_SOCKET_IFNAME="=lo")),
        "Set NCCL_SOCKET_IFNAME to eth0.", ("=lo", "eth0"),
    ),
    "a worker for each of no GPUs": (
        "gpu-missing", indexed(STATIC.replace("node 4", "node gpu"), limits={"nvidia.com/gpu": 0}),
        "In the pod template, give the container a limit of 1 GPUs, and let no variable hide them.",
        ("gpu: 0", "gpu: 1"),
    ),
    "no completions": (
        "pod-not-admitted", [m.indexed_job(template(STATIC.split()), completions=None), m.service()],
        "Set its `completions` to 2.", ("completions: null", "completions: 2"),
    ),
    "an annotation that is not text": (
        "pod-not-admitted", indexed(metadata={"annotations": {"inject": False}}),
        "Put the value of inject in quotes.", ("false", "'false'"),
    ),
    "workers that start once the leader is complete": (
        "rank-layout", leader_and_worker(dependsOn=[{"name": "leader", "status": "Complete"}]),
        "In the `dependsOn` of worker, change the status of leader from Complete to Ready.", ("Complete", "Ready"),
    ),
    "workers without sshd": (
        "launcher-config", [m.mpi_job(["mpirun", "./a"], worker=template(["sleep", "infinity"]))],
        'In the template of Worker, set `command: ["/usr/sbin/sshd", "-De"]`, with no `args`.',
        ("sleep\n            - infinity", "/usr/sbin/sshd\n            - -De"),
    ),
    "backslashes in a folded script": (
        "launcher-config", pytorch(shell(r"torchrun \ --nnodes 2 \ train.py")),
        "Write the script after `|`, since `>` and quotes join its lines. Or remove the backslashes.", ("\\", ""),
    ),
    "an option and its value in one item": (
        "launcher-config", pytorch(["torchrun", "--nnodes 2", "--nproc_per_node=4", "train.py"]),
        "Join each option and its value with `=`.", ("nnodes 2", "nnodes=2"),
    ),
    "a mount without a volume": (
        "pod-not-admitted", indexed(volumeMounts=[{"name": "dshm", "mountPath": "/dev/shm"}]),
        "In the pod template, add dshm to `volumes`, or correct the mount's name.", ("dshm", "shm"),
    ),
    "GPUs without a limit": (
        "pod-not-admitted", indexed(resources={"requests": {"nvidia.com/gpu": 4}}),
        "In the pod template, give nvidia.com/gpu a limit that is equal to its request.", ("requests", "limits"),
    ),
    "a number as a variable's value": (
        "pod-not-admitted", indexed(env=variables(OMP_NUM_THREADS=16)),
        "In the pod template, put the value of OMP_NUM_THREADS in quotes.", ("16", "'16'"),
    ),
    "a master without GPUs": (
        "gpu-missing", [m.pytorch_job(template(limits={"nvidia.com/gpu": 0}), template())],
        "In the template of Master, give the container a limit of 4 GPUs, and let no variable hide them.",
        ("gpu: 0", "gpu: 4"),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("code", "documents", "words", "edit"), IN_WORDS.values(), ids=IN_WORDS)
def test_a_fault_that_no_patch_can_fix_names_its_field(preflight, code, documents, words, edit):
    report = preflight(documents)
    assert (codes(report), preflight.apply(report)) == ([(code, "error")], [words])
    preflight.path.write_text(preflight.path.read_text().replace(*edit))
    assert is_clean(preflight())


@pytest.mark.parametrize("options", [{}, {"spec": {"subdomain": ""}}], ids=["a subdomain", "none"])
def test_a_missing_service_is_printed(preflight, options):
    report = preflight(indexed(**options)[:1])
    (words,) = preflight.apply(report)
    assert report["verdict"] == "fail"
    preflight.path.write_text(f"{preflight.path.read_text()}---\n{words.split('`')[1]}\n")
    assert is_clean(preflight())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_patch_changes_only_the_wrong_lines_of_a_script(preflight, newline):
    script = ["|  # The launch", "set -e", "", "torchrun --nnodes 3 \\", "  --nproc_per_node 8 \\", "  train.py"]
    text = m.as_yaml(*pytorch(shell("SCRIPT"))).replace("SCRIPT", ("\n" + " " * 16).join(script)).replace("\n", newline)
    preflight.path.write_bytes(text.encode())
    assert preflight.apply(preflight()) == []
    assert preflight.path.read_bytes().decode() == text.replace("nodes 3", "nodes 2").replace("node 8", "node 4")


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2", "!hunter2!x"])
def test_a_password_that_breaks_the_yaml_is_not_quoted(preflight, password):
    preflight.path.write_text(m.as_yaml(*indexed(env=variables(PASSWORD="VALUE"))).replace("VALUE", password))
    with pytest.raises(SettingsError, match=r"at line \d+") as raised:
        preflight()
    assert "hunter2" not in str(raised.value)


def test_the_diff_does_not_show_an_old_script(preflight, capfd):
    preflight(pytorch(shell("wandb login hunter2\ntorchrun train.py")))
    assert main(["patch", "job.yaml", "spec: {containers: [{name: pytorch, command: [torchrun, a.py]}]}"]) == 0
    shown = "".join(capfd.readouterr())
    assert "a.py" in shown
    assert "hunter2" not in shown


def test_a_pipe_is_refused(preflight):
    os.mkfifo(preflight.path)
    with pytest.raises(SettingsError, match="a manifest must be a file"):
        preflight()


@pytest.mark.parametrize(("command", "count"), [(m.TORCHRUN, 0), (C10D, 1), (STATIC, 1)])
def test_validation_asks_for_a_pytorch_jobs_subdomain_only_if_it_is_needed(command, count):
    manifest = parse_manifest("job", pytorch(command, spec={"subdomain": "peers"}))
    assert len(name_faults(manifest).missing) == count


def test_a_patch_is_shown_in_an_ascii_locale(preflight, monkeypatch):
    preflight(pytorch())
    with open("shown", "w", encoding="ascii") as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        assert main(["patch", "job.yaml", "metadata: {annotations: {owner: Zoë}}"]) == 0
    assert r"Zo\xeb" in preflight.path.with_name("shown").read_text()


def test_a_patch_leaves_the_variable_with_the_pods_name(preflight):
    preflight.apply(preflight(indexed(with_id("$(P)"), env=variables(P=field("metadata.name")))))
    assert "fieldPath: metadata.name" in preflight.path.read_text()


def test_pods_without_an_index_are_told_how_to_get_one(preflight):
    report = preflight([m.pytorch_job(None, template(), 2)])
    assert report["verdict"] == "fail"
    assert any("make one of the workers its Master" in words for words in preflight.apply(report))


WARNINGS = {
    "no /dev/shm": ("shm-small", pytorch(volumeMounts=[])),
    "a subdomain that no name needs": ("pod-name-unresolved", pytorch(spec={"subdomain": "peers"})),
    "uneven GPUs": ("replica-mismatch", [m.pytorch_job(template(gpus=2), template())]),
    "idle GPUs": ("rank-layout", pytorch("torchrun --nproc_per_node 2 train.py")),
    "idle workers": ("rank-layout", [m.mpi_job(["mpirun", "-np", "4", "./a"])]),
    "more slots than GPUs": ("rank-layout", [m.mpi_job(["mpirun", "./a"], slots=8)]),
    "a variable that mpirun keeps": ("launcher-config", [m.mpi_job(["mpirun", "./a"], variables(NCCL_DEBUG="INFO"))]),
    "networks on the job": (
        "rdma-device-access",
        [{**pytorch()[0], "metadata": {"name": "a", "annotations": {NETWORKS: "a"}}}],
    ),
}


@pytest.mark.parametrize(("code", "documents"), WARNINGS.values(), ids=WARNINGS)
def test_what_may_be_meant_is_a_warning(preflight, code, documents):
    report = preflight(documents)
    assert (report["verdict"], codes(report)) == ("pass", [(code, "warning")])


UNSEEN = {
    "its command is the image's entrypoint": pytorch(None),
    "the image's entrypoint gets its args": pytorch(None, args=m.TORCHRUN),
    "is in the image or a volume": pytorch(f"bash {PROJECT}/Makefile"),
    "/bin/train is not a known launcher": pytorch("/bin/train", gpus=1),
    '--nnodes "$N"': pytorch("torchrun --nnodes $(N) train.py", env=variables(N=SECRET)),
    '--node-rank "$R"': pytorch("torchrun --node_rank $(R) train.py", envFrom=[{"configMapRef": {"name": "job"}}]),
    "the Secret job is not in the file": indexed(
        "torchrun --nnodes 2 train.py", envFrom=[{"secretRef": {"name": "job"}}]
    ),
    "a rank for each of a pod's 4 GPUs": pytorch("python train.py"),
    "10.0.0.1 is not a name of the job's pods": pytorch("torchrun --master_addr 10.0.0.1 train.py"),
    "the nodes' own host names": indexed(C10D, spec={"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}),
    "only in the namespace train": pytorch("torchrun --master_addr train-master-0.train train.py"),
    "--rdzv-id $(date ...)": indexed(shell(with_id("$(date +%s)"))),
    "--rdzv-id $(cut": indexed(shell(with_id("$(cut -d- -f1 <<< $P)")), env=variables(P=field("metadata.name"))),
    "the container ends without `wait`": pytorch(shell("torchrun train.py &")),
    "resolves only once its pod is ready": indexed(**PROBE),
    "starts sshd for mpirun": [m.mpi_job(["mpirun", "./a"], worker=template(["/start"]))],
    "several containers of a pod have GPUs": pytorch(
        spec={"containers": [template(name=name)["spec"]["containers"][0] for name in ("pytorch", "other")]}
    ),
    "GLOO_SOCKET_IFNAME has lo": pytorch(env=variables(GLOO_SOCKET_IFNAME="lo")),
    "minAvailable is 3 for 2 pods": [m.pytorch_job(template(), runPolicy={"schedulingPolicy": {"minAvailable": 3}})],
    "how many GPUs nvidia.com/A100": pytorch("torchrun --nproc_per_node gpu a", gpus=0, limits={"nvidia.com/A100": 4}),
    "the domain other.example": pytorch("torchrun --master_addr train-master-0.default.svc.other.example train.py"),
    "the namespace team": [indexed()[0], {**m.service(), "metadata": {"name": "peers", "namespace": "team"}}],
    "dnsPolicy None": pytorch(spec={"dnsPolicy": "None"}),
    "the launch is for a single pod": indexed("torchrun train.py"),
    "the pods run torchrun and an unknown launcher": [m.pytorch_job(template(), template(None))],
    "/etc/other are not the controller's workers": [m.mpi_job(["mpirun", "--hostfile", "/etc/other", "./a"])],
    "ClusterTrainingRuntime distributed is not in the file": [m.train_job()],
    "TFJob": [{**pytorch()[0], "kind": "TFJob"}],
}


@pytest.mark.parametrize(("reason", "documents"), UNSEEN.items(), ids=UNSEEN)
def test_what_cannot_be_seen_is_no_pass(preflight, reason, documents):
    report = preflight(documents)
    assert report["verdict"] == "incomplete"
    assert reason in report["checks"][0]["reason"]


@pytest.mark.parametrize(
    "documents",
    [
        pytorch("torchrun --nnodes 3 train.py --hf-token hunter2hunter2"),
        pytorch(shell("export API_KEY=hunter2hunter2\ntorchrun --nnodes 3 train.py")),
        pytorch("torchrun --nnodes $(MY_PASSWORD) train.py", env=variables(MY_PASSWORD="hunter2hunter2")),
        pytorch(shell("wandb login hunter2hunter2 && torchrun --nnodes 3 train.py")),
        pytorch(shell("torchrun --nnodes 3 train.py # wandb login hunter2hunter2")),
        pytorch(f"torchrun --nnodes 3 train.py --wandb {'hunter2' * 6}"),
        pytorch(shell("torchrun --nnodes $(curl -u 'me:)hunter2' $(cat url) -d hunter2) train.py")),
        pytorch(shell("torchrun --nnodes $((1 + `count me hunter2`)) train.py")),
        pytorch(shell('torchrun --master_addr "$(K=hunter2 master)" $(options hunter2) train.py')),
        pytorch(shell("source <(curl -u me:hunter2 url); torchrun train.py")),
        indexed(["python", "-c", "login('hunter2hunter2')"]),
        [
            *pytorch("torchrun --nnodes $(N) train.py", envFrom=[{"secretRef": {"name": "job"}}]),
            {"kind": "Secret", "metadata": {"name": "job"}, "stringData": {"N": "hunter2hunter2"}},
        ],
    ],
)
def test_no_secret_is_printed_or_saved(preflight, tmp_path, documents):
    assert preflight(documents)["verdict"] != "pass"
    saved = [path.read_text() for path in tmp_path.rglob("*") if path.is_file() and path != preflight.path]
    assert saved
    assert not any("hunter2" in text for text in (preflight.output, *saved))


@pytest.mark.parametrize(
    ("documents", "request_words", "answer"),
    [
        ([m.train_job()], "get clustertrainingruntimes.trainer.kubeflow.org/distributed", m.runtime()),
        (indexed()[:1], "get services", {"items": [m.service()]}),
        (
            indexed(STATIC.replace("train-0.peers", "head")),
            "get services",
            {"items": [m.service("head", {"batch.kubernetes.io/job-completion-index": "0"})]},
        ),
    ],
)
def test_what_the_file_lacks_is_read_from_the_cluster(
    preflight, tmp_path, monkeypatch, documents, request_words, answer
):
    """kubectl is a mock here. tests/pods has the same with a real cluster."""
    script = (
        f"#!{sys.executable}\nimport sys\nif {request_words!r} in ' '.join(sys.argv): print({json.dumps(answer)!r})\n"
    )
    (tmp_path / "kubectl").write_text(script)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert is_clean(preflight(documents))


@pytest.mark.parametrize(
    ("name", "text"),
    [("run.yaml", "#!/bin/sh\ntorchrun a.py\n"), ("run", '{ "$PYTHON" -m torch.distributed.run a.py; }')],
)
def test_a_script_is_not_taken_for_a_manifest(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert not is_manifest(str(tmp_path / name), {})


def test_the_pod_contexts_manifest_is_checked_if_there_is_no_launch(preflight, capfd):
    preflight(pytorch(FAIRSEQ))
    assert main(["preflight", "-e", "fabric_job_context=pod", "-e", f"fabric_job_pod={preflight.path}"]) == 1
    assert "0 and 4" in "".join(capfd.readouterr())


def test_the_playbook_needs_no_inventory_and_its_fix_works(preflight, tmp_path):
    preflight(pytorch(FAIRSEQ))
    run = ("ansible-playbook", "playbooks/preflight.yml", "-e", f"fabric_report_dir={tmp_path}/play")
    assert "0 and 4" in ansible(*run, "-e", f"fabric_launch={preflight.path}", status=2)
    (step,) = json.loads((tmp_path / "play/report.json").read_text())["findings"][0]["fix"]
    ansible(*shlex.split(step["command"]))
    assert "Verdict: PASS" in ansible(*run, "-e", f"fabric_job_context=pod fabric_job_pod={preflight.path}")
