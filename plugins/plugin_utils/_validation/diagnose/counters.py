"""Error counters that rose during the run. Old counts say nothing about today."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.text import join_names
from ..._findings.finding import RETRIES_EXCEEDED, Fault, Finding, Step

LINK_ERRORS = Fault(
    "link-errors",
    meaning="A rail's error counters rose during the run, or since the last run in the history. "
    "A warning until traffic fails there.",
    fix="Clean, reseat or replace the cable and the transceivers.",
    jobs_see=RETRIES_EXCEEDED,
)
LINK_FLAPPING = Fault(
    "link-flapping",
    meaning="A rail's link went down during the run, or since the last run in the history. "
    "A warning until traffic fails there.",
    fix="Clean, reseat or replace the cable and the transceivers.",
    jobs_see="Got non-fatal async event: port error",
)

FLAP_COUNTERS = ("link_downed", "carrier_down_count")


def devices_of(attachment: Attachment) -> list[str]:
    """Return the device names under which a rail's counters are recorded."""
    return [str(name) for name in (attachment.port, attachment.interface and attachment.interface.name) if name]


def _rises(node: Node, attachment: Attachment) -> dict[str, int]:
    before, after = node.host.counters.of, node.record.counters.of if node.record.counters else {}
    return {
        counter: rise
        for name in devices_of(attachment)
        for counter, value in after.get(name, {}).items()
        if (rise := value - before.get(name, {}).get(counter, value)) > 0
    }


def cable_finding(node: Node, rail: str, rises: dict[str, int], when: str) -> Finding:
    """Return the warning for counters that rose. `when` is the opening phrase of its summary."""
    name = devices_of(node.rails[rail])[0]
    # A link that goes down counts errors as it goes.
    flaps = any(counter in rises for counter in FLAP_COUNTERS)
    fault, what = (LINK_FLAPPING, "lost its link") if flaps else (LINK_ERRORS, "counted errors")
    counts = join_names([f"{counter} +{rise}" for counter, rise in rises.items()])
    step = Step(f"Clean, reseat or replace the cable and the transceivers of {name} on {node.name}.")
    return fault.on(node.name, f"{when}, {name} on {node.name} {what}: {counts}.", step, severity="warning", rail=rail)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for node in fabric.nodes.values():
        for rail, attachment in node.rails.items() if node.record.counters else ():
            if rises := _rises(node, attachment):
                yield cable_finding(node, rail, rises, "During the run")
