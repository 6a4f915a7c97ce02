"""A real Slurm on a lab cluster: slurmctld on the first node, and slurmd on every node."""

from __future__ import annotations

import secrets

from lab import host, packages
from lab.cluster import Cluster
from lab.network import MANAGEMENT

CONFIGURATION = "/etc/slurm/slurm.conf"

# Namespace nodes have no cgroups to hand out.
_SETTINGS = f"""ClusterName=lab
SlurmctldHost=node1({MANAGEMENT.address(1)})
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MessageTimeout=30
ReturnToService=2
PartitionName=lab Nodes=ALL Default=YES MaxTime=60
"""

_GPU_SETTINGS = ("GresTypes=gpu", "SelectTypeParameters=CR_CPU_Memory", "DefMemPerCPU=500")
_DECLARE_GPUS = """
for number in $(seq 0 {last}); do [ -e /dev/lab-gpu$number ] || mknod /dev/lab-gpu$number c 240 $number; done
echo 'Name=gpu File=/dev/lab-gpu[0-{last}]' > /etc/slurm/gres.conf
"""

_CONFIGURE = f"""
cat > {CONFIGURATION}
echo CgroupPlugin=cgroup/v1 > /etc/slurm/cgroup.conf
echo {{key}} | install -o munge -m 600 /dev/stdin /etc/munge/munge.key
if [ -d /run/systemd/system ]; then
    systemctl start munge
    systemctl start {{daemons}}
else
    install -d -o munge /run/munge
    runuser -u munge -- munged --force
    for daemon in {{daemons}}; do $daemon; done
fi
"""


def node_name(node: str) -> str:
    """Return Slurm's name for a node, which is not its host name."""
    return node.replace("node", "gpu")


def start(cluster: Cluster, *settings: str, gpus: int = 0) -> None:
    """Start Slurm, and wait until every node is idle. `settings` are further lines of slurm.conf.

    With `gpus`, Slurm also hands out memory, and that many GPUs of each node, whose device files are stand-ins.
    """
    resources = f"CPUs=8 RealMemory=8000 Gres=gpu:{gpus}" if gpus else "CPUs=2"
    nodes = (
        f"NodeName={node_name(node)} NodeHostname={node} NodeAddr={MANAGEMENT.address(number)} {resources}"
        for number, node in enumerate(cluster.nodes, 1)
    )
    settings += _GPU_SETTINGS if gpus else ()
    text, key = "\n".join([*settings, *nodes, _SETTINGS]), secrets.token_hex(32)

    def start_on(node: str) -> None:
        if cluster.ssh(node, "command -v slurmd").returncode:
            packages.install_slurm(cluster, node)
        if gpus:
            cluster.sh(node, _DECLARE_GPUS.format(last=gpus - 1))
        daemons = "slurmctld slurmd" if node == cluster.nodes[0] else "slurmd"
        cluster.sh(node, _CONFIGURE.format(key=key, daemons=daemons), stdin=text)

    def query(command: str) -> str:
        return cluster.ssh(cluster.nodes[0], command).stdout

    cluster.each(start_on)
    host.wait_until(
        lambda: query("sinfo --noheader --Node --format=%t").split() == ["idle"] * len(cluster.nodes),
        cluster.boot_timeout_s,
        lambda: f"Slurm's nodes are not idle:\n{query('sinfo; tail /var/log/slurm/*')}",
    )
