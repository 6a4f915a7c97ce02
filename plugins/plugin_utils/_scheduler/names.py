"""Match hosts to the scheduler's nodes. An ambiguous match is rejected, since it could drain a healthy node."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._model.scheduler import SchedulerNode
from ...module_utils._model.snapshot import Snapshot
from .._cluster.observations import Observations
from .._common.errors import SettingsError
from .._config.scheduler import SchedulerConfig, parse_scheduler_config
from .._config.variables import SCHEDULER


@dataclass(frozen=True)
class Identity:
    """What a host can be matched by."""

    given: str = ""
    """The scheduler's name for the host, if the inventory sets one."""
    aliases: tuple[str, ...] = ()
    """The host's names and addresses."""


def observed_aliases(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the host name and the addresses that the node reported."""
    view = snapshot.host_login or snapshot.job
    # kube-proxy binds Services' addresses there on every node, and those may be other nodes' own.
    addresses = (item.ip for item in view.network.addresses if item.interface != "kube-ipvs0")
    return (view.names.hostname, *addresses)


def identify_hosts(
    hooks: SchedulerConfig,
    observations: Observations,
    read_variables: Callable[[str, Iterable[str]], Mapping[str, Any]],
) -> dict[str, Identity]:
    """Return the identity of every inventory host. `read_variables` returns those of the names that a host sets."""
    identities, schedulers = {}, {}
    fallback = ["device_plugins_node_name"] if hooks.access.scheduler == "kubernetes" else []
    for host in (*observations.records, *observations.left_out):
        own, record = parse_scheduler_config(read_variables(host, SCHEDULER)), observations.records.get(host)
        schedulers[own.access.scheduler] = host
        variables = read_variables(host, ["ansible_host", *fallback])
        observed = observed_aliases(record.snapshot) if record and record.snapshot else ()
        aliases = (host, str(variables.get("ansible_host") or ""), *observed)
        identities[host] = Identity(own.node or str(variables.get("device_plugins_node_name") or ""), aliases)
    if len(schedulers) > 1:
        raise SettingsError(f"{' and '.join(schedulers.values())} differ in fabric_scheduler. Make them agree.")
    return identities


def _keys(aliases: Iterable[str]) -> set[str]:
    """Return the aliases in lower case, and each name also without its domain."""
    whole = {alias.lower() for alias in aliases if alias}
    return whole | {alias.partition(".")[0] for alias in whole if not re.fullmatch(r"[\d.]+|.*:.*", alias)}


def match(identities: Mapping[str, Identity], nodes: Sequence[SchedulerNode]) -> dict[str, SchedulerNode]:
    """Return each host's node. An alias counts only if no other host has it, and all that count must agree."""
    by_name, by_key = {node.name: node for node in nodes}, defaultdict(set)
    for node in nodes:
        for key in _keys((node.name, *node.aliases)):
            by_key[key].add(node.name)
    keys = {host: _keys(identity.aliases) for host, identity in identities.items()}
    owners = Counter(key for own in keys.values() for key in own)
    given: dict[str, str] = {}
    found = {}
    for host, identity in identities.items():
        if identity.given and (other := given.setdefault(identity.given, host)) != host:
            raise SettingsError(f"{other} and {host} both have the fabric_scheduler_node {identity.given}.")
        hits = [by_key[key] for key in keys[host] if owners[key] == 1 and key in by_key]
        names = {identity.given} & by_name.keys() if identity.given else set.intersection(*hits or [set()])
        if len(names) == 1:
            found[host] = names.pop()
    claims = Counter(found.values())
    return {host: by_name[name] for host, name in found.items() if claims[name] == 1 or given.get(name) == host}
