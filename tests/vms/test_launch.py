"""Preflight's rdma_cm connections for a BytePS job, on soft-RoCE. BytePS itself is not run."""

import pytest

from lab.cluster import JOB_USER
from tests.support.runs import blamed, play

JOB = "DMLC_ENABLE_RDMA=ibverbs DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=1 DMLC_PS_ROOT_URI=192.0.2.1 DMLC_PS_ROOT_PORT=9000"


@pytest.mark.long
def test_byteps_advertises_an_interface_without_rdma(vms):
    vms.write_inventory(ansible_user=JOB_USER, fabric_job_user=None)
    launch = {
        "node1": [f"{JOB} DMLC_ROLE={role} DMLC_INTERFACE=eth1 bpslaunch" for role in ("scheduler", "server")],
        "node2": f"{JOB} DMLC_ROLE=worker DMLC_WORKER_ID=0 DMLC_INTERFACE=eth1 bpslaunch python3 train.py",
        "node3": f"{JOB} DMLC_ROLE=worker DMLC_WORKER_ID=1 DMLC_INTERFACE=eth0 bpslaunch python3 train.py",
    }
    run = play(vms, "playbooks/preflight.yml", fabric_launch=launch)
    assert blamed(run.report) == {"ifname-not-fabric": "node3"}
    assert "advertises 198.51.100.3 on eth0, which has no RDMA device" in run.output
    assert "rdma_cm from node1 to 198.51.100.3: ADDR_ERROR" in run.output

    launch["node3"] = run.report["findings"][0]["fix"][0]["command"]
    assert play(vms, "playbooks/preflight.yml", fabric_launch=launch).ok

    vms.sh("node2", "ip route add 192.0.2.1/32 via 198.51.100.1")
    run = play(vms, "playbooks/preflight.yml", fabric_launch=launch)
    assert blamed(run.report) == {"route-wrong-device": "node2"}
