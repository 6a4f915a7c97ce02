"""The rows of the fault table in which validation runs real NCCL, on emulated GPUs."""

from lab.gpus import LIBRARIES, break_gpus
from lab.software import OLDER_NCCL
from tests.faults.case import Case
from tests.support.plain_jobs import Job

NO_TORCH = {"fabric_job_python": None}
# NCCL tries this name before libibverbs.so.1, which is the one that every other program loads.
STRAY_LIBIBVERBS = f"ln -s libz.so.1 {LIBRARIES}/libibverbs.so"


def _with_nccl(name, inject, expect, variables=None, gpus=1, **more):
    return Case(name, inject, expect, variables=NO_TORCH | (variables or {}), gpus=gpus, allreduce=True, **more)


NCCL_NODE_CASES = (
    _with_nccl(
        "healthy-gpus-without-torch",
        {},
        {},
        says=("nccl: correct values on 4 ranks", "by NET/Socket, with the system's NCCL 2.27.5", "Gloo is not tested"),
        checks={"allreduce": "passed"},
        variables={"fabric_job_env": {"NCCL_COMM_BLOCKING": "0"}},
        gpus=2,
        nccl=OLDER_NCCL,
        size=2,
    ),
    _with_nccl(
        "gpu-hangs",
        {"node2": break_gpus("hang")},
        {"allreduce-failed": "node2"},
        says=("The fault follows node2", "The all-reduce timed out after 10 s"),
        variables={"validate_allreduce_timeout": 10},
        repair={"node2": break_gpus("")},
    ),
    _with_nccl(
        "gpu-gives-wrong-sums",
        {"node3": break_gpus("wrong-sums")},
        {"allreduce-wrong-result": "node3"},
        says=("The fault follows node3", "The nccl all-reduce gave wrong values"),
        variables={"validate_allreduce_timeout": 15},
        repair={"node3": break_gpus("")},
        nccl=OLDER_NCCL,
        ci=True,
    ),
    _with_nccl(
        "gpu-slows-four-nodes",
        {"node3": break_gpus("slow")},
        {"allreduce-slow": "node3"},
        says=("The fault follows node3", "The nccl all-reduce reached"),
        variables={"fabric_min_busbw_gbytes_s": 0.03},
        repair={"node3": break_gpus("")},
        size=4,
    ),
    _with_nccl(
        "shm-of-a-container-with-two-gpus",
        {"node2": "mount -o remount,size=64m /dev/shm"},
        {"shm-small": "node2"},
        says=("nccl: correct values on 4 ranks",),
        judged_in_ci=True,
        gpus=2,
        jobs=(Job(gpus=2),),
    ),
)

NCCL_VM_CASES = (
    _with_nccl(
        "nccl-falls-back-to-sockets",
        {"all": STRAY_LIBIBVERBS},
        {"nccl-socket-fallback": "node1 node2"},
        says=("nccl: correct values on 2 ranks", "dlvsym failed"),
        checks={"verbs": "passed", "allreduce": "failed"},
        aliases={"node1": "node1", "node2": "node2"},
        repair={"all": f"rm -f {LIBRARIES}/libibverbs.so"},
    ),
    _with_nccl(
        "nccl-falls-back-to-sockets-on-one-node",
        {"node2": STRAY_LIBIBVERBS},
        {"nccl-socket-fallback": "node2"},
        says=("dlvsym failed", "ranks on sockets cannot connect to ranks on RDMA"),
        aliases={"node1": "node1", "node2": "node2"},
        repair={"node2": f"rm {LIBRARIES}/libibverbs.so"},
        nccl=OLDER_NCCL,
    ),
)
