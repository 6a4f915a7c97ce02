"""Error counters that rose during the run. Old counts say nothing about today."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.layout import Attachment, Fabric, Node
from .finding import Finding, Step, listing

_FLAPS = ("link_downed", "carrier_down_count")


def _rises(node: Node, place: Attachment) -> dict[str, int]:
    before, after = node.host.counters.of, node.record.counters.of if node.record.counters else {}
    names = [str(place.port), place.interface.name if place.interface else ""]
    return {
        counter: rise
        for name in names
        for counter, value in after.get(name, {}).items()
        if (rise := value - before.get(name, {}).get(counter, value)) > 0
    }


def rules(fabric: Fabric) -> Iterator[Finding]:
    for node in fabric.nodes.values():
        for rail, place in node.rails.items():
            if not (rises := _rises(node, place)):
                continue
            name = place.port or (place.interface.name if place.interface else rail)
            # A link that goes down counts errors as it goes.
            flaps = max(rises.get(counter, 0) for counter in _FLAPS)
            code, what = ("link-flapping", "lost its link") if flaps else ("link-errors", "counted errors")
            counts = listing([f"{counter} +{rise}" for counter, rise in rises.items()])
            yield Finding(
                code,
                (node.name,),
                f"During the run, {name} on {node.name} {what}: {counts}.",
                (Step(f"Have the cable and the transceivers of {name} on {node.name} cleaned, reseated or replaced."),),
                severity="warning",
                rail=rail,
            )
