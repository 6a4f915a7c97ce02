"""List the paths that passed and failed. That may be every pair of 1,024 nodes, so peers are given as ranges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._model.traffic import PathProblem, PathRequest
from .._common.ranges import format_ranges
from .._validation.diagnose.diagnosis import Diagnosis
from .model import PathsData


def parse_ranges(text: str) -> Iterator[tuple[int, int]]:
    """Yield the first and last of each range in text such as `0-3,7`."""
    for part in text.split(","):
        first, _dash, last = part.partition("-")
        yield int(first), int(last or first)


def _as_ranges(peers: dict[str, list[int]]) -> dict[str, str]:
    return {name: format_ranges(positions) for name, positions in peers.items()}


def _outcomes(path: PathRequest, problem: PathProblem | None) -> list[str]:
    """Return the checks that failed on a path, or else `passed` if any was tried, as their coverage counts them."""
    failures = problem.failures if problem else {}
    tried = [check for check in path.checks if check not in failures or failures[check].step != "blocked"]
    return [check for check in tried if check in failures] or (["passed"] if tried else [])


def paths_data(diagnosis: Diagnosis) -> Iterator[PathsData]:
    position = {name: index for index, name in enumerate(diagnosis.observations.records)}
    for fabric in diagnosis.fabrics:
        peers: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for node, path, problem in fabric.probed_paths():
            for outcome in _outcomes(path, problem) if path.peer in position else ():
                peers[path.rail, outcome][node.name].append(position[path.peer])
        for name in (rail.name for rail in fabric.rails):
            checks = sorted(outcome for rail, outcome in peers if rail == name and outcome != "passed")
            yield {
                "fabric": fabric.name,
                "rail": name,
                "passed": _as_ranges(peers[name, "passed"]),
                "failed": {check: _as_ranges(peers[name, check]) for check in checks},
            }
