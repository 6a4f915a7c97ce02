"""The nft command that allows a dropped packet."""

from __future__ import annotations

import re

from ..._common.addresses import ip, network
from ..._findings.finding import Step, on_node
from .firewall import ROCE_PORT, Drop

# nft joins its arguments and parses them again, and its language has no escapes.
_NFT_NAME = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
_NFT_STRING = re.compile(r"[\w.@:+-]+", re.ASCII)


def allow_packet(drop: Drop, node: str, cidrs: tuple[str, ...]) -> Step:
    """Return a step that allows only this traffic, ahead of the rule.

    Deleting the rule could open other networks too.
    """
    packet = drop.packet
    match: tuple[object, ...] = {
        "arp": ("meta", "protocol", "arp") if drop.family == "netdev" else (),
        "icmpv6": ("meta", "l4proto", "ipv6-icmp"),
        "tcp": ("meta", "l4proto", "tcp"),
        "udp": ("udp", "dport", ROCE_PORT),
    }[packet.protocol]
    if packet.protocol in ("tcp", "udp"):
        peers = [cidr for cidr in cidrs if network(cidr).version == ip(packet.remote).version] or [packet.remote]
        ends = peers[0] if len(peers) == 1 else f"{{ {', '.join(peers)} }}"
        match = (packet.ip_family, "saddr" if packet.inbound else "daddr", ends, *match)
    direction = "iifname" if packet.inbound else "oifname"
    text = f"Allow {packet.protocol.upper()} on {packet.interface}, and save that in the firewall's configuration."
    names = (drop.family, drop.table, drop.base_chain)
    if not (all(map(_NFT_NAME.fullmatch, names)) and _NFT_STRING.fullmatch(packet.interface)):
        return Step(f"On {node}, ahead of {drop.where}: {text}")
    rule = (*names, direction, f'"{packet.interface}"', *match, "accept")
    return on_node(node, text, "nft", "insert", "rule", *rule)
