"""Draining and resuming on a real slurmctld, which knows node N as gpuN."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.scheduler import MARK

from lab import gpus, leaves, slurm
from lab.cluster import ADMIN_USER
from lab.software import oldest_ansible
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import Run

HOOKS = {"fabric_scheduler": "slurm", "fabric_scheduler_host": "node1", "fabric_scheduler_max_out": "34%"}


@pytest.fixture
def site():
    with provisioned_namespaces(4) as cluster:
        slurm.start(cluster)
        cluster.sh("node1", "scontrol create PartitionName=second Nodes=ALL Hidden=YES")
        cluster.write_inventory({"node1": {"ansible_user": ADMIN_USER}}, fabric_load="none", **HOOKS)
        yield cluster


def validate(cluster, *options, **variables):
    run = Run(cluster.play("playbooks/validate.yml", *options, **variables), None)
    print(run.output)
    return run


def drained(cluster):
    lines = cluster.sh("node1", "sinfo --noheader --Node --states=drain --format='%N %E'").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_a_node_is_drained_within_the_share_and_resumed_when_repaired(site):
    site.sh("node3", "ip link set eth2 down")
    dry = validate(site, "--check", environment={"PATH": f"{oldest_ansible()}:/usr/bin:/bin"})
    assert "Drained gpu3 (node3): port-down: " in dry.output
    assert (bool(dry.recap("changed")), drained(site)) == (True, {})

    # This run does not see node2, and nothing but its host name in Slurm tells which node it is.
    site.sh("node1", "scontrol update NodeName=gpu2 State=DRAIN Reason='new | cable'")
    full = validate(site, "--limit", "node1,node3")
    assert "Left in service: node3: this run saw too few healthy nodes" in full.output
    assert "Out of service: 1 of 4 nodes; the limit is 1." in full.output
    assert (full.recap("changed"), list(drained(site))) == (set(), ["gpu2"])

    broken = validate(site, fabric_scheduler_max_out=2)
    assert broken.recap("failed") == {"node3"}
    assert drained(site)["gpu3"].startswith(f"{MARK}port-down: ")

    site.sh("node3", "ip link set eth2 up")
    refused = validate(site, fabric_scheduler_host="node2", ansible_become_user="trainer", fabric_job_user="")
    assert not refused.ok
    assert "gpu3 could not be changed on node2: slurm_update error: Invalid user id" in refused.output

    # Two nodes in service are not most of the cluster.
    repaired = validate(site, "--limit", "node1,node3,node4")
    assert repaired.ok
    assert "Resumed gpu3 (node3): it passed validation." in repaired.output
    assert drained(site) == {"gpu2": "new | cable"}
    assert site.sh("node1", "srun --immediate=60 -w gpu3 hostname") == "node3\n"


@pytest.mark.long
def test_a_node_with_a_gpu_fault_is_drained_and_resumed_after_the_printed_reset(site):
    gpus.install(site, count=2, nccl=None)
    site.sh("node3", gpus.set_health("ecc"))
    broken = validate(site, fabric_job_context="srun")
    assert broken.recap("failed") == {"node3"}
    assert "FAIL  gpu-unhealthy  node3" in broken.output
    reason = (
        f"{MARK}gpu-unhealthy: On node3, the GPU at 0000:e0:00.0 (Emulated GPU) has had 2 uncorrectable ECC errors."
    )
    assert list(drained(site)) == ["gpu3"]
    assert drained(site)["gpu3"].startswith(reason)

    reset = "nvidia-smi --gpu-reset --id=0000:e0:00.0"
    assert reset in broken.output
    site.sh("node3", reset)
    repaired = validate(site)
    assert repaired.ok
    assert "Resumed gpu3 (node3): it passed validation." in repaired.output
    assert drained(site) == {}


@pytest.mark.long
def test_no_node_is_drained_for_its_switchs_uplink(site):
    leaves.add(site, {"leaf2": (3, 4)})
    site.switch.ip("link set rail1-leaf2-up down")
    run = validate(site, fabric_scheduler_max_out="100%")
    assert "FAIL  fabric-partitioned  node3 and node4, rail1" in run.output
    assert "Left in service: node3 and node4" in run.output
    assert drained(site) == {}
