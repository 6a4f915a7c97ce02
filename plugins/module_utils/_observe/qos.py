"""Priority flow control on RoCE interfaces, as iproute2's `dcb` shows it."""

from __future__ import annotations

import re
from typing import Iterable

from .._common.commands import run
from .._model.snapshot import Port, Qos


def parse_qos(pfc: str, dscp: str) -> Qos:
    return Qos(
        tuple(int(priority) for priority in re.findall(r"\b([0-7]):on\b", pfc)),
        {code_point: int(priority) for code_point, priority in re.findall(r"\b([0-9]{1,2}):([0-7])\b", dscp)},
    )


def observe_qos(ports: Iterable[Port]) -> dict[str, Qos]:
    """Return the QoS settings of each RoCE port, omitting ports for which `dcb` fails."""
    found = {}
    for port in ports:
        for interface in port.interfaces if port.link_layer == "Ethernet" and port.driver != "rxe" else ():
            if (pfc := run(["dcb", "pfc", "show", "dev", interface, "prio-pfc"], 5)).ok:
                dscp = run(["dcb", "-N", "app", "show", "dev", interface, "dscp-prio"], 5)
                found[str(port)] = parse_qos(pfc.text, dscp.text if dscp.ok else "")
                break
    return found
