"""Measure the targets of docs/performance.md and docs/accuracy.md, and print them as a table."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from importlib.metadata import version

from bench import accuracy, explain, gate, node, simulated, synthetic
from bench.command import TARGET_SIZES
from bench.figures import BenchError, Figure, table
from bench.live import Session
from lab.host import LabError, progress
from lab.namespaces import NamespaceCluster

_SIZES = {
    "validate": (16, *TARGET_SIZES),
    "soft-checks": (16,),
    "ssh-loop": (64,),
    "dead-rails": (64,),
    "command": TARGET_SIZES,
    "quick-command": TARGET_SIZES,
    "provision": (64,),
}
_SPEED = (*_SIZES, "synthetic", "simulated", "explain", "node", "gate")
_MEASURES = (*_SPEED, "simulation", "busy-cores")
# A faulty half of the nodes can be identified only if each half has at least two. The lab's networks are /24.
_MIN_NODES, _MAX_NODES = 4, 253


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(_MEASURES)} (default: all but the last two)"
    )
    parser.add_argument("--nodes", type=int, nargs="+", metavar="N", help="namespace nodes (default: the targets')")
    parser.add_argument("--synthetic-nodes", type=int, default=1024, metavar="N", help="default: %(default)s")
    parser.add_argument("--megabytes", type=int, default=1000, metavar="N", help="explain's log (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=1000, metavar="N", help="of the simulation (default: %(default)s)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in _MEASURES]:
        parser.error(f"there is no measure {unknown[0]}; choose from {', '.join(_MEASURES)}")
    if not all(_MIN_NODES <= size <= _MAX_NODES for size in arguments.nodes or ()):
        parser.error(f"--nodes must be from {_MIN_NODES} to {_MAX_NODES}")
    if not 2 <= arguments.synthetic_nodes <= 60_000 or arguments.megabytes < 1:
        parser.error("--synthetic-nodes must be from 2 to 60000, and --megabytes 1 or more")
    return arguments


def _on_nodes(sizes: dict[str, list[int]]) -> Iterator[Figure]:
    tasks = {}
    for size in sorted({size for wanted in sizes.values() for size in wanted}):
        progress(f"Starting and provisioning {size} nodes")
        with NamespaceCluster(size, "bench") as cluster:
            session = Session(cluster)
            for name in (name for name, wanted in sizes.items() if size in wanted):
                yield from getattr(session, name.replace("-", "_"))()
            if size in sizes.get("validate", ()):
                tasks[size] = session.tasks_per_host
    if tasks:
        counts = ", ".join(f"{count} at {size} nodes" for size, count in tasks.items())
        same = len(set(tasks.values())) == 1 if len(tasks) > 1 else None
        yield Figure("Tasks per host in `validate.yml`", counts, "the same", same)


def _figures(arguments: argparse.Namespace) -> Iterator[Figure]:
    chosen = arguments.measures or _SPEED
    if "simulation" in chosen:
        yield from accuracy.simulate(arguments.runs)
    if "busy-cores" in chosen:
        yield from accuracy.busy_cores()
    if "synthetic" in chosen:
        yield from synthetic.measure(arguments.synthetic_nodes)
    if "simulated" in chosen:
        yield from simulated.measure()
    if "explain" in chosen:
        yield from explain.measure(arguments.megabytes)
    if "node" in chosen:
        yield from node.measure()
    if "gate" in chosen:
        yield from gate.measure()
    yield from _on_nodes({name: arguments.nodes or list(sizes) for name, sizes in _SIZES.items() if name in chosen})


def main() -> None:
    arguments, load, figures = _arguments(), os.getloadavg()[0], []
    try:
        for figure in _figures(arguments):
            progress(str(figure))
            figures.append(figure)
    except (BenchError, LabError) as error:
        sys.exit(str(error))
    finally:
        machine = f"{os.cpu_count()} cores, load average {load:.1f} beforehand"
        print(f"\nansible-core {version('ansible-core')} on {machine}.\n\n{table(figures)}")
    if any(figure.met is False for figure in figures):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
