"""The whole fault table."""

import functools
import re

from tests.faults import hardware
from tests.faults.amd import AMD_CASES
from tests.faults.counters import COUNTER_CASES
from tests.faults.efa import EFA_CASES
from tests.faults.gpu_health import GPU_HEALTH_CASES
from tests.faults.judge import JOB_LOGS
from tests.faults.launches import LAUNCH_CASES, RANK_STOPPED
from tests.faults.library_logs import LIBRARY_CASES
from tests.faults.logs import LOG_CASES
from tests.faults.manifests import MANIFEST_CASES
from tests.faults.namespaces import NODE_CASES
from tests.faults.pod_networks import POD_NETWORK_CASES
from tests.faults.pods import POD_CASES
from tests.faults.port_settings import PORT_SETTING_CASES
from tests.faults.rdma_pods import RDMA_POD_CASES
from tests.faults.site import SITE_CASES
from tests.faults.soak import SOAK_CASES
from tests.faults.speeds import SPEED_CASES
from tests.faults.stalls import STALL_CASES
from tests.faults.vms import VM_CASES

HARDWARE_CASES = (
    *hardware.HARDWARE_CASES,
    *AMD_CASES,
    *COUNTER_CASES,
    *SOAK_CASES,
    *EFA_CASES,
    *GPU_HEALTH_CASES,
    *SITE_CASES,
    *POD_NETWORK_CASES,
    *PORT_SETTING_CASES,
    *SPEED_CASES,
)
LIVE_CASES = (*NODE_CASES, *VM_CASES, *POD_CASES, *RDMA_POD_CASES)


def how_tested(code):
    kinds = {
        "live on namespace nodes": (*NODE_CASES, *LAUNCH_CASES, RANK_STOPPED, *STALL_CASES),
        "live on soft-RoCE": VM_CASES,
        "live on kubelets": (*POD_CASES, *RDMA_POD_CASES),
        "by replay of synthetic observations": HARDWARE_CASES,
        "on synthetic manifests": MANIFEST_CASES,
        "from logs": (*LOG_CASES, *LIBRARY_CASES),
    }
    return [kind for kind, cases in kinds.items() if any({code, f"{code}?"} & case.expect.keys() for case in cases)]


@functools.cache
def _job_logs():
    return "".join(path.read_text() for path in JOB_LOGS.iterdir())


def was_printed(line):
    """Say whether a job in the lab has printed this line of a fault's `jobs_see`."""
    return bool(re.search(r"\S+".join(map(re.escape, re.split(r"\b(?:ADDRESS|NAME|PORT|N)\b", line))), _job_logs()))
