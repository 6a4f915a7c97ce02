"""Find each host's name in Kubernetes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from ..._cluster.topology import Node
from ..._common.errors import SettingsError
from ..._common.text import join_names
from ..variables import DNS_NAME
from .manifests import Object
from .options import Options


def _by_address(nodes: Mapping[str, Node], cluster: Mapping[str, Object]) -> dict[str, set[str]]:
    """Return, by host, the Nodes that report an address which only that host has."""
    reporting = defaultdict(set)
    for name, item in cluster.items():
        for entry in item.get("status", {}).get("addresses", ()):
            if entry["type"] == "InternalIP":
                reporting[entry["address"]].add(name)
    # kube-proxy binds Services' addresses to kube-ipvs0. Those may be other nodes' own.
    own = {
        host: {item.ip for item in node.job.network.addresses if item.interface != "kube-ipvs0"}
        for host, node in nodes.items()
    }
    owners = Counter(address for addresses in own.values() for address in addresses)
    return {host: {name for ip in own[host] if owners[ip] == 1 for name in reporting[ip]} for host in nodes}


def _name(node: Node, options: Options, by_address: set[str], cluster: Mapping[str, Object]) -> str:
    if given := options.node_name or options.facts.kubelet_name.lower():
        return given
    names = [name.lower() for name in (node.job.names.hostname, node.job.names.fqdn, node.name)]
    if len(by_address) == 1:
        return next(iter(by_address))
    if found := next((name for name in names if name in (by_address or cluster)), None):
        return found
    if by_address:
        raise SettingsError(
            f"The Nodes {join_names(sorted(by_address))} all have an address of {node.name}. "
            "Delete those that are stale, or set device_plugins_node_name."
        )
    return names[0]


def node_names(
    nodes: Mapping[str, Node], options: Mapping[str, Options], cluster: Mapping[str, Object]
) -> dict[str, str]:
    """Return each host's Node name. A host that `cluster` does not have gets the name that its kubelet would use."""
    by_address = _by_address(nodes, cluster)
    hosts: dict[str, str] = {}
    for host, node in nodes.items():
        name = _name(node, options[host], by_address[host], cluster)
        if not re.fullmatch(DNS_NAME, name):
            raise SettingsError(f"On {host}: {name!r} cannot be the name of a Node. Set device_plugins_node_name.")
        if (other := hosts.setdefault(name, host)) != host:
            raise SettingsError(f"{other} and {host} would both be the Node {name}. Set device_plugins_node_name.")
    return {host: name for name, host in hosts.items()}
