"""The check node, which judges each node's hardware, drivers and limits from its snapshot."""

from __future__ import annotations

from ..._common.text import join_names
from ..check import Check, FabricRun
from ..diagnose import containers, counters, gpus, ip_settings, links, ports, qos, rdma_stack, resources, versions
from ..diagnose.diagnosis import Layer
from ..tally import Tally
from .snapshot import always_eligible, count


def _count_with_acs(tally: Tally, run: FabricRun) -> None:
    count(tally, run)
    if unread := sorted(node.name for node in run.eligible("node") if node.host.gpus.redirecting_bridges is None):
        tally.notes.append(f"{join_names(unread)}: PCIe ACS could not be read without root")


NODE = Check(
    "node",
    eligibility=always_eligible,
    rounds=(),
    # From the lowest layer up, so that a rule can skip what an earlier one explains.
    rules=tuple(
        module.rules
        for module in (containers, links, rdma_stack, resources, gpus, versions, qos, counters, ports, ip_settings)
    ),
    coverage=_count_with_acs,
    layer=Layer.NODE,
)
