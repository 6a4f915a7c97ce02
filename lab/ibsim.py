"""A simulated InfiniBand subnet, on which the real OpenSM and diagnostic tools run. It carries no data.

A handover between subnet managers can hang here, so start the one with the highest priority first. OpenSM asks for a
handover with a trap and waits for the TrapRepress. ibsim drops that reply and, unlike the kernel, reports no timeout.
"""

from __future__ import annotations

from lab import packages
from lab.cluster import Cluster
from lab.network import MANAGEMENT

NARROW = "narrow"
"""An HCA on a 1X link, which belongs to no node."""

_PRELOAD = "/usr/lib/x86_64-linux-gnu/umad2sim/libumad2sim.so"
_TOOLS = ("ibnetdiscover", "ibstat", "sminfo", "smpquery")


def _topology(adapters: list[str]) -> str:
    links = [(number, name, "\tw=1" if name == NARROW else "") for number, name in enumerate(adapters, 1)]
    switch = "".join(f'[{number}]\t"{name}"[1]{width}\n' for number, name, width in links)
    ends = "".join(f'\nHca\t1 "{name}"\n[1]\t"switch"[{number}]{width}\n' for number, name, width in links)
    return f'Switch\t16 "switch"\n{switch}{ends}'


class Subnet:
    """One switch with an HCA for each node. The simulator runs on `server`, and ends with it."""

    def __init__(self, cluster: Cluster, server: str, nodes: list[str]) -> None:
        self._cluster = cluster
        self._address = MANAGEMENT.address(cluster.nodes.index(server) + 1)
        cluster.each(self._attach, nodes)
        start = "setsid --fork ibsim -r -s -n /root/subnet > /root/ibsim.log 2>&1 < /dev/null"
        ready = "timeout 60 sh -c 'until grep -q :1B9E /proc/net/udp; do sleep 0.2; done'"
        cluster.sh(server, f"cat > /root/subnet; {start}; {ready}", stdin=_topology([*nodes, NARROW]))

    def environment(self, adapter: str) -> str:
        """Return the environment variables that attach a program to that HCA."""
        return f"LD_PRELOAD={_PRELOAD} IBSIM_SERVER_NAME={self._address} SIM_HOST={adapter}"

    def _attach(self, node: str) -> None:
        packages.offer_tools(self._cluster, node, "ibsim-utils", "infiniband-diags")
        self._cluster.sh(
            node,
            "mkdir -p /etc/systemd/system/railyard-opensm@.service.d\n"
            "printf '[Service]\\nWorkingDirectory=/tmp\\nEnvironment=%s\\n' "
            f"'{self.environment(node)}' > /etc/systemd/system/railyard-opensm@.service.d/lab.conf\n"
            f"for tool in {' '.join(_TOOLS)}; do\n"
            f"  printf '#!/bin/sh\\ncd /tmp; exec env %s %s \"$@\"\\n' '{self.environment(node)}' /usr/sbin/$tool"
            " > /usr/local/sbin/$tool; chmod 755 /usr/local/sbin/$tool\n"
            "done",
        )
