"""Time `railyard node` on a lab node, against the start of the same Python."""

from __future__ import annotations

import json
from collections.abc import Iterator

from bench.figures import BenchError, Figure
from lab.cluster import JOB_USER, Cluster
from lab.installed_command import install_command
from lab.namespaces import NamespaceCluster

_MAX_RATIO, _RUNS, _NODES = 40, 21, 4
_OBSERVATIONS = "/tmp/observations.json"
# The commands take turns, so that other work on the machine slows all of them alike.
_TIMER = f"""
import json, statistics, subprocess, sys, time
def seconds(argv):
    started = time.perf_counter()
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started
rounds = [[seconds(argv) for argv in json.loads(sys.argv[1])] for _run in range({_RUNS})]
print(json.dumps([statistics.median(times) for times in zip(*rounds)]))
"""
_COMMANDS = {
    f"`railyard node`, with the observations of {_NODES} nodes": ["railyard", "node", "--reference", _OBSERVATIONS],
    "`railyard node`, with the role's reference": [
        "railyard",
        "node",
        "--reference",
        "/etc/railyard/health_check.conf",
    ],
    "The role's Prolog": ["/usr/local/lib/railyard/health_check/prolog"],
}


def _play(cluster: Cluster, playbook: str, *options: str, **variables: str) -> None:
    if (done := cluster.play(f"playbooks/{playbook}.yml", *options, environment=None, **variables)).returncode:
        raise BenchError(f"{playbook}.yml exited with {done.returncode}:\n{done.stdout[-4000:]}")


def measure() -> Iterator[Figure]:
    with NamespaceCluster(_NODES, "bench-node") as cluster:
        _play(cluster, "provision", "--tags", "hosts,env")
        _play(cluster, "validate", fabric_load="none")
        _play(cluster, "provision", "--tags", "health", health_check_reference=str(cluster.reports))
        cluster.sh("node1", f"cat > {_OBSERVATIONS}", stdin=(cluster.reports / "observations.json").read_text())
        install_command(cluster, "node1")
        commands = json.dumps([["/usr/bin/python3", "-c", "pass"], *_COMMANDS.values()])
        unit_s, *times = json.loads(
            cluster.sh("node1", f"/usr/bin/python3 - '{commands}'", user=JOB_USER, stdin=_TIMER)
        )
    for name, seconds in zip(_COMMANDS, times, strict=True):
        result = f"{seconds / unit_s:.0f} times ({1000 * seconds:.0f} ms against {1000 * unit_s:.1f} ms)"
        yield Figure(
            f"{name}, against `python3 -c pass`", result, f"at most {_MAX_RATIO} times", seconds <= _MAX_RATIO * unit_s
        )
