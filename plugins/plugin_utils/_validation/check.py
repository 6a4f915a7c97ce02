"""What a check is made of, and the view of a run that its parts get. docs/extending.md shows how to add one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._cluster.observations import NodeRecord
from .._cluster.topology import Fabric, Node
from .._common.text import grouped
from .._config.settings import Settings
from .._rounds import Requests
from .diagnose.diagnosis import Diagnosis, Layer, Rule
from .tally import NO_LOAD, SKIPPED, CheckOutcome, CoverageUnit, Outcomes, Tally, blocked_by, deferred_for


class CheckRound(NamedTuple):
    """A round of a check. It is planned for each fabric by itself, and checks may share it."""

    name: str
    title: str
    plan: Callable[[FabricRun], Requests]


@dataclass(frozen=True)
class Check:
    name: str
    eligibility: Callable[[FabricRun, Node, str], CheckOutcome | None]
    """Returns why a node cannot take part, or None. The last argument is the rail or backend, if the check has any."""
    rounds: tuple[CheckRound, ...]
    rules: tuple[Rule, ...]
    coverage: Callable[[Tally, FabricRun], None]
    """Adds to the tally which nodes have a result, and why the others have none."""
    layer: Layer = Layer.LOAD
    unit: CoverageUnit = "nodes"
    is_load: bool = False
    """Its traffic would disturb a job, so `fabric_load` applies, and busy nodes are deferred."""
    services: tuple[str, ...] = ()
    """The modules under `_probe` whose `serve` answers its connections on the peer."""
    revision: int = 1
    """The `REVISION` of the settings with which it was added."""
    asked_for: Callable[[Settings], bool] | None = None
    """With this, a run plans and lists the check only if it is true for some node."""


@dataclass(frozen=True)
class FabricRun:
    """One fabric's part in a validation."""

    diagnosis: Diagnosis
    fabric: Fabric
    checks: Mapping[str, Check]
    token: str = ""
    """The secret that the run's listeners ask for."""

    def skip_reason(self, check: str, node: Node, part: str = "") -> CheckOutcome | None:
        """Return why the node takes no part in the check. The planner and the report both ask here."""
        return self.switched_off(check, node) or self.checks[check].eligibility(self, node, part)

    def switched_off(self, check: str, node: Node) -> CheckOutcome | None:
        """Return the outcome if the node's variables leave the check out."""
        if not node.wants(check):
            return SKIPPED
        no_load = self.checks[check].is_load and node.settings.load == "none"
        return NO_LOAD if no_load else None

    def takes_load(self, node: Node) -> bool:
        return any(check.is_load and not self.switched_off(name, node) for name, check in self.checks.items())

    def skip_reasons(self, check: str, part: str = "") -> dict[str, CheckOutcome | None]:
        return {name: self.skip_reason(check, node, part) for name, node in self.fabric.nodes.items()}

    def eligible(self, check: str, part: str = "") -> list[Node]:
        return [node for node in self.fabric.nodes.values() if not self.skip_reason(check, node, part)]

    def _cuts(self, check: str, rail: str, of_pairs: bool) -> list[tuple[str, ...]]:
        cuts = (item for item in self.diagnosis.findings if item.rail == rail and check in item.cuts_off)
        return [item.hosts for item in cuts if (item.scope == "link") == of_pairs]

    def broken_pairs(self, check: str, rail: str) -> set[frozenset[str]]:
        """Return the pairs that cannot be tested, although both nodes work with others."""
        return set(map(frozenset, self._cuts(check, rail, of_pairs=True)))

    def sections(self, check: str, rail: str) -> list[list[str]]:
        """Return the eligible nodes, split at each uplink that is known to be bad. Each part is tested by itself."""
        behind = {
            host: number for number, hosts in enumerate(self._cuts(check, rail, of_pairs=False)) for host in hosts
        }
        return list(grouped((behind.get(node.name), node.name) for node in self.eligible(check, rail)).values())

    def blocked(self, node: Node, check: str, rail: str | None = None) -> CheckOutcome | None:
        """Return the outcome if a finding blocks or defers the check on this node."""
        if code := self.diagnosis.blocker(node.name, check, rail):
            return blocked_by(code)
        code = self.diagnosis.deferred.get((node.name, check))
        return deferred_for(code) if code else None

    def lost(self, check: str) -> dict[str, CheckOutcome | None]:
        """Return the check's outcome on each node that has dropped out."""
        return {name: self._absence(check, self.fabric.lost[name]) for name in sorted(self.fabric.lost)}

    def _absence(self, check: str, record: NodeRecord) -> CheckOutcome:
        if check in record.settings.skip_checks:
            return SKIPPED
        if record.problem and record.problem.kind == "unavailable":
            return CheckOutcome("not_run", record.problem.message)
        if record.problem and record.problem.kind == "busy":
            return self._deferral(record, record.problem.message)
        return blocked_by(str(self.diagnosis.blocker(record.name, "tcp")))

    def _deferral(self, record: NodeRecord, reason: str) -> CheckOutcome:
        """Defer a node that is too busy for a pod, if the others can earn a pass without it."""
        tried = {node.record.pod.role for node in self.fabric.nodes.values() if node.record.pod}
        if record.pod and tried and record.pod.role not in tried:
            advice = f"no other node has the template {record.pod.role}, so name an idle node first"
            return CheckOutcome("not_run", f"{reason}; {advice}")
        return CheckOutcome("deferred" if len(self.fabric.nodes) > 1 else "not_run", reason)

    def without_partner(self, outcomes: Outcomes) -> CheckOutcome | None:
        """Return the outcome of a check that needs pairs, if the run has only one node."""
        if self.fabric.alone:
            return CheckOutcome("not_applicable", "the fabric has only one node")
        if len(outcomes) == 1:
            return CheckOutcome("not_run", "this run has no second node to test with; include another")
        return None
