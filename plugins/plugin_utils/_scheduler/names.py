"""Find each host among the scheduler's nodes. A doubtful match is no match, since it could drain a healthy node."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._model.scheduler import SchedulerNode
from ...module_utils._model.snapshot import Snapshot
from .._common.errors import SettingsError


@dataclass(frozen=True)
class Identity:
    given: str = ""
    """The scheduler's name for it, by the inventory."""
    aliases: tuple[str, ...] = ()
    """Its names and addresses."""


def observed_aliases(snapshot: Snapshot) -> tuple[str, ...]:
    view = snapshot.outside or snapshot.job
    # kube-proxy binds Services' addresses there on every node, and those may be other nodes' own.
    addresses = (item.ip for item in view.network.addresses if item.interface != "kube-ipvs0")
    return (view.names.hostname, *addresses)


def _keys(aliases: Iterable[str]) -> set[str]:
    """Names also without their domain."""
    whole = {alias.lower() for alias in aliases if alias}
    return whole | {alias.partition(".")[0] for alias in whole if not re.fullmatch(r"[\d.]+|.*:.*", alias)}


def match(identities: Mapping[str, Identity], members: Sequence[SchedulerNode]) -> dict[str, SchedulerNode]:
    """A name or address counts only if no other host has it, and all that count must agree on one node."""
    by_name, by_key = {member.name: member for member in members}, defaultdict(set)
    for member in members:
        for key in _keys((member.name, *member.aliases)):
            by_key[key].add(member.name)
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
