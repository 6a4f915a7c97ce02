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


def start(cluster: Cluster, *settings: str) -> None:
    """Start Slurm, and wait until every node is idle. `settings` are further lines of slurm.conf."""
    nodes = (
        f"NodeName={node_name(node)} NodeHostname={node} NodeAddr={MANAGEMENT.address(number)} CPUs=2"
        for number, node in enumerate(cluster.nodes, 1)
    )
    text, key = "\n".join([*settings, *nodes, _SETTINGS]), secrets.token_hex(32)

    def start_on(node: str) -> None:
        if cluster.ssh(node, "command -v slurmd").returncode:
            packages.install_slurm(cluster, node)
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
