"""The commands that repeat a run of `railyard`, and that provision its nodes."""

from __future__ import annotations

import argparse

from .._cluster.observations import Invocation
from .nodes import Nodes


def invocation(options: argparse.Namespace, nodes: Nodes | None = None) -> Invocation:
    hosts = list(nodes.targets) if nodes else []
    inventory = ("-i", f"{','.join(hosts)},", "-e", "fabric_group=all") if hosts else ()
    return Invocation(
        command=("ansible-playbook", *inventory),
        site="railyard.fabric.site",
        validate="railyard.fabric.validate",
        forks=len(hosts) or 1,
    )
