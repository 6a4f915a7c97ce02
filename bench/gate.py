"""The gate of a batch script against the start of a torch job, in one allocation of a real Slurm."""

from __future__ import annotations

import json
import re
import shlex
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench.figures import BenchError, Figure
from lab.batch_site import BatchSite
from lab.host import PROJECT, progress
from lab.namespaces import NamespaceCluster
from lab.network import RAILS
from lab.software import JOB_PYTHON

_NODES, _RUNS = 4, 3
_TORCHRUN = (
    f"srun python -m torch.distributed.run --nnodes {_NODES} --nproc-per-node 1 --rdzv-backend c10d "
    f"--rdzv-endpoint {RAILS[0].address(1)}:29500 --rdzv-id $SLURM_JOB_ID rank.py 60"
)
# The first pass of each reads its files into the page cache, and is not counted.
_SCRIPT = f"""#!/bin/bash -e
PATH={Path(JOB_PYTHON).parent}:$PATH
for run in $(seq 0 {_RUNS}); do
    TIMEFORMAT='gate took %R'; time railyard validate
    TIMEFORMAT='torch took %R'; time {_TORCHRUN}
done
"""


def _median_s(output: str, name: str) -> float:
    return statistics.median(map(float, re.findall(rf"^{name} took (\S+)", output, re.MULTILINE)[1:]))


def on_site(site: BatchSite) -> Figure:
    rank = shlex.quote((PROJECT / "tests/support/programs/gloo_rank.py").read_text())
    site.cluster.each(lambda node: site.sh(f"echo {rank} > rank.py", node))
    submit = f"echo {shlex.quote(_SCRIPT)} | sbatch --wait --parsable --nodes {_NODES} --exclusive --output bench.out"
    job = site.run(submit).stdout.strip()
    output = site.sh("cat bench.out")
    if (output.count("Verdict: PASS"), output.count("right sums")) != (_RUNS + 1, _NODES * (_RUNS + 1)):
        raise BenchError(f"The gate or the torch job failed:\n{output[-4000:]}")
    checks = {check["name"]: check for check in json.loads(site.sh(f"cat reports/slurm-{job}/report.json"))["checks"]}
    if checks["allreduce"]["coverage"]["tested"] != _NODES:
        raise BenchError(f"The gate ran no all-reduce on all nodes: {checks['allreduce']['reason']}")
    gate_s, torch_s = _median_s(output, "gate"), _median_s(output, "torch")
    return Figure(
        f"The gate with an all-reduce against starting a torch job that does one, {_NODES} nodes",
        f"{gate_s / torch_s:.2f} times ({gate_s:.1f} s against {torch_s:.1f} s; medians of {_RUNS})",
        "2 times",
        gate_s <= 2 * torch_s,
    )


def measure() -> Iterator[Figure]:
    progress(f"Starting and provisioning {_NODES} nodes with Slurm")
    with NamespaceCluster(_NODES, "bench-gate") as cluster:
        if (done := cluster.play("playbooks/provision.yml", "--tags", "hosts,env")).returncode:
            raise BenchError(f"provision.yml exited with {done.returncode}:\n{done.stdout[-4000:]}")
        (site := BatchSite(cluster)).start()
        yield on_site(site)
