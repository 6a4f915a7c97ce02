"""The demo: provision and validate bare VMs, then inject one fault and diagnose it."""

from __future__ import annotations

import json
import re
from typing import Any

from lab import gpus
from lab.host import PROJECT, LabError, progress
from lab.network import MANAGEMENT, RAILS
from lab.vms import VmCluster


def _run(cluster: VmCluster, playbook: str, *options: str) -> Any:
    argv = ["ansible-playbook", "-i", "inventories/lab", playbook, *options]
    report = PROJECT / "reports/report.json"
    report.unlink(missing_ok=True)
    progress(" ".join(argv))
    cluster.run_ansible(argv, show=True)
    if not report.exists():
        raise LabError(f"{playbook} stopped before its report.")
    return json.loads(report.read_text())


def proves_nccl_over_rdma(report: Any) -> bool:
    line = next(check["reason"] for check in report["checks"] if check["name"] == "allreduce")
    return report["verdict"] == "pass" and bool(re.search(r"nccl: correct values on 2 ranks, [^;]*by NET/IB,", line))


def demo(cluster: VmCluster) -> None:
    with cluster:
        gpus.install(cluster)
        progress("Each node has an emulated GPU and libnccl, but no torch")
        progress("Otherwise they are bare: no RDMA device, host names on loopback, 8 MiB of locked memory")
        if not proves_nccl_over_rdma(_run(cluster, "site.yml")):
            raise LabError("site.yml did not bring the lab to a pass with NCCL over RDMA.")

        fault = f"ip route add {RAILS[1].address(0)}/25 via {MANAGEMENT.address(1)} dev eth0"
        progress(f"All green. Now a stray route on node2: {fault}")
        cluster.sh("node2", fault)
        findings = _run(cluster, "playbooks/validate.yml")["findings"]
        if [(finding["code"], finding["hosts"]) for finding in findings] != [("route-wrong-device", ["node2"])]:
            raise LabError("The diagnosis did not name the stray route on node2.")
        progress(f"That failure was intended. Cause: {findings[0]['summary']}")
        progress(f"Fix, on node2: {findings[0]['fix'][0]['command']}")
    progress("The lab is gone. To keep one to play with: make lab-up")
