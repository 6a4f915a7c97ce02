"""List the paths that passed and failed. That may be every pair of 1,024 nodes, so peers are given as ranges."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...module_utils._model.traffic import PathProblem, PathRequest
from .._validation.diagnose.diagnosis import Diagnosis
from .model import PathsData


def format_ranges(numbers: Iterable[int], width: int = 0) -> str:
    """Return the numbers as text such as `0-3,7`, each padded with zeros to `width` digits."""
    ranges = []
    for _offset, pairs in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _index, number in pairs)
        ranges.append(f"{first:0{width}}-{rest[-1]:0{width}}" if rest else f"{first:0{width}}")
    return ",".join(ranges)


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
