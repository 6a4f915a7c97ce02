"""`make test-gpu`: both kinds of NCCL rank on this machine, as two simulated nodes that talk over loopback.

It needs only Python 3.10 and torch, so it uses neither pytest nor Ansible.
"""

import argparse
import json
import os
import secrets
import shlex
import sys
from pathlib import Path

from plugins.module_utils._common.codec import encode
from plugins.module_utils._model.traffic import GroupRequest
from plugins.module_utils._observe.software import observe_software
from plugins.module_utils._probe.allreduce import AllreduceProbe
from plugins.module_utils._probe.wire import hold_port
from plugins.plugin_utils._cluster.observations import AllreduceRound
from plugins.plugin_utils._engine.bundle import probe_sources
from plugins.plugin_utils._report.measurements import allreduce_data
from plugins.plugin_utils._validation.analysis.groups import groups_of
from plugins.plugin_utils._validation.plan.allreduce import sweep

NODES = ("node1", "node2")
TIMEOUT_S = 120
TOOLS = ("libnccl", "torch")
OVER_LOOPBACK = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "=lo", "NCCL_MNNVL_ENABLE": "0"}


def share_gpus(software):
    """Return half of the GPUs for each node. A single GPU serves both, since NCCL sees them as different hosts."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = named[: software.gpus_visible] if any(named) else list(map(str, range(software.gpus_visible)))
    return [gpus[: len(gpus) // 2] or gpus, gpus[len(gpus) // 2 :]]


def job_python(directory, node, gpus):
    """Write a Python wrapper that sets the node's variables and logs each rank's output, and return its path."""
    variables = {**OVER_LOOPBACK, "NCCL_HOSTID": f"railyard-{node}", "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    command = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), sys.executable])
    tee = f"tee -a {shlex.quote(str(directory / node))}-$$.log"
    path = directory / f"{node}-python"
    path.write_text(f'#!/usr/bin/env bash\nexec {command} "$@" 2> >({tee} >&2) > >({tee})\n')
    path.chmod(0o755)
    return str(path)


def run_allreduce(tool, software, directory):
    token, shares = secrets.token_hex(16), share_gpus(software)
    agents, requests = {node: AllreduceProbe(probe_sources()) for node in NODES}, {}
    reserved = hold_port()
    port, world_size = reserved.getsockname()[1], sum(map(len, shares))
    options = {"tool": tool, **sweep("nccl", world_size, TIMEOUT_S)}
    options |= {"libnccl": software.libnccl.path} if tool == "libnccl" else {}
    for node, gpus, first_rank in zip(NODES, shares, (0, len(shares[0])), strict=True):
        placement = (job_python(directory, node, gpus), "127.0.0.1", port, first_rank, len(gpus), world_size)
        requests[node] = GroupRequest("nccl", *placement, TIMEOUT_S, TIMEOUT_S, **options)
        agents[node].start_allreduce(token, [encode(requests[node])])
    return {node: AllreduceRound((requests[node],), tuple(agents[node].collect_allreduce())) for node in NODES}


def find_problems(group):
    if not group.busbw:
        yield "The sweep did not reach the large sizes."
    for node in NODES:
        ranks = [rank for host, rank in group.ranks if host == node]
        transports = {(link.transport, link.devices) for rank in ranks for link in rank.links if link.between_nodes}
        if {rank.network for rank in ranks} != {"Socket"} or transports != {("NET/Socket", ("lo",))}:
            yield f"NCCL was made to use sockets on lo, and the log of {node} was read as {transports}."


def passes(tool, software, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for old in (*directory.glob("node[12]-*.log"), *directory.glob("result.json")):
        old.unlink()
    rounds = run_allreduce(tool, software, directory)
    problems = [
        f"Rank {rank.rank} on {node}: {rank.outcome} in its {rank.phase} phase: {rank.error}"
        for node, result in rounds.items()
        for rank in result.ranks
        if rank.outcome != "passed"
    ]
    if not problems:
        (group,) = groups_of(rounds)
        (directory / "result.json").write_text(json.dumps(allreduce_data("test-gpu", group), indent=2) + "\n")
        for size in group.sizes:
            print("{:12} B {:12.1f} us   algbw {:8.3f} GB/s   busbw {:8.3f} GB/s".format(*size))
        problems += find_problems(group)
    print(*problems, f"{'FAIL' if problems else 'PASS'} with {tool}. The logs are in {directory}.", sep="\n")
    return not problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TOOLS, help="run one kind of rank, and not both")
    parser.add_argument("--logs", type=Path, default=Path("reports/test-gpu"))
    arguments = parser.parse_args()
    tools, software = [arguments.only] if arguments.only else TOOLS, observe_software([sys.executable])
    if not software.gpus_visible:
        sys.exit(f"This test needs an NVIDIA GPU, and {software.gpu_error}.")
    if "torch" in tools and not software.has_cuda_torch:
        sys.exit(f"{sys.executable} has no torch with CUDA. Name one that has: make test-gpu PYTHON=/path/to/python")
    if "libnccl" in tools and not software.libnccl:
        sys.exit(f"{software.libnccl_error or 'There is no libnccl.so.2'}. Install nvidia-nccl-cu12 in that Python.")
    failed = [tool for tool in tools if not passes(tool, software, arguments.logs.absolute() / tool)]
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
