"""Which nodes have GPUs, and what of GPUDirect applies on their fabric."""

from __future__ import annotations

from .plan import Plan, Survey


def plan_gpudirect(survey: Survey) -> Plan:
    plan = Plan()
    for fabric in survey.fabrics:
        adapters = fabric.transport in ("infiniband", "roce")
        for name, node in fabric.nodes.items():
            # A node that has the role switched off may still have been surveyed for another.
            options = survey.options[name]
            if "clear_acs" in options and node.host.gpus.on_bus:
                plan.hosts[name] = {
                    "host": name,
                    "os_family": node.host.os_family,
                    "memory": options["memory"] if adapters else None,
                    "clear_acs": adapters and options["clear_acs"],
                    "consent": options["may_change"],
                }
    return plan
