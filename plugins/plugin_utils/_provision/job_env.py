"""NCCL's and Gloo's settings for each node.

NCCL's go into the node's own nccl.conf. Launchers copy the environment of one node to all, so a variable is exported
only if its value holds on every node.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection, Iterator
from typing import Any

from ...module_utils._model.snapshot import Address
from .._cluster.accelerators import vendor_of
from .._cluster.gids import gid_problem
from .._cluster.nccl import Nccl, Setting, gid_address, release, selects
from .._cluster.nccl_variables import RENAMED_BY_TORCH
from .._cluster.routing import sharing_subnet
from .._cluster.socket_choice import chosen_rails
from .._cluster.topology import Attachment, Fabric, Node, per_fabric
from .._common.addresses import ip, network, subnet
from .._common.errors import SettingsError
from .._common.text import join_names, unique
from .._config.transports import SOFT_ROCE, TRANSPORTS, Transport
from .._config.values import parse_environment
from .plan import RolePlan, Survey, require_known_rails
from .rdma_drivers.plan import soft_roce_devices

Variables = dict[str, str]

_DEBUG = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET",
    "TORCH_CPP_LOG_LEVEL": "INFO",
    "TORCH_DISTRIBUTED_DEBUG": "INFO",
}
# These look like NCCL's, but are read before nccl.conf is, or by PyTorch.
_NOT_FROM_FILE = ("NCCL_CONF_FILE", *RENAMED_BY_TORCH)
_BOOLEANS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
_GLOO = "GLOO_SOCKET_IFNAME"
_IFNAME = "NCCL_SOCKET_IFNAME"
_DERIVED = {
    *(_GLOO, _IFNAME, "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY"),
    *("NCCL_IB_ADDR_RANGE", *_DEBUG),
    *(name for transport in TRANSPORTS.values() for name in transport.nccl_profile),
}
"""The variables that a run from a node list may remove. Any other came from an inventory that this run lacks."""


class _NotReadyError(Exception):
    """The node lacks something that its profile would name."""


def _in_file(name: str) -> bool:
    return name.startswith("NCCL_") and name not in _NOT_FROM_FILE


def parse_overrides(overrides: dict[str, Any]) -> dict[str, str | None]:
    """Parse job_env_overrides. A value of None removes the variable from the profile."""
    parsed: dict[str, str | None] = {name: None for name, value in overrides.items() if value is None}
    given = {name: value for name, value in overrides.items() if value is not None}
    for name, text in parse_environment("job_env_overrides", given).items():
        # nccl.conf keeps quotes and spaces as part of the value, and reads the word `true` as 0.
        value = re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())
        if re.search(r"""[\x00-\x1f"'`\\$#]""", value) or len(value) > 1000:
            raise SettingsError(
                f"job_env_overrides.{name} is too long, or has a quote, backslash, $, # or line break, "
                "which nccl.conf and /etc/environment do not keep as written."
            )
        if name == "NCCL_HOSTID":
            raise SettingsError("NCCL_HOSTID in a profile makes NCCL treat several nodes as one. Remove it.")
        parsed[name] = _BOOLEANS.get(value.lower(), value) if _in_file(name) and name != "NCCL_NET_PLUGIN" else value
    return parsed


def _socket_addresses(plain: Collection[str], node: Node, profile: Transport) -> list[Address]:
    """Return the addresses on the rails that plain TCP can use, or else the management address."""
    # Where sockets carry the data, rails in one subnet are still better than the management network.
    usable = (
        item for rail, item in node.rails.items() if rail in plain or (profile.over_tcp and sharing_subnet(node, rail))
    )
    addresses = [item.address for item in usable if item.address]
    return addresses or ([node.management] if node.management else node.rail_addresses)


def _sockets(plain: Collection[str], node: Node, profile: Transport) -> Variables:
    addresses = _socket_addresses(plain, node, profile)
    if not addresses:
        raise _NotReadyError("has no address that NCCL could use to find its peers")
    # With RDMA or EFA, sockets carry only the bootstrap, and every node must pick the same network for it.
    used = addresses if profile.over_tcp else addresses[:1]
    variables = {_IFNAME: "=" + ",".join(unique(address.interface for address in used))}
    if ip(used[0].ip).version == 6:
        variables["NCCL_SOCKET_FAMILY"] = "AF_INET6"
    if next(item for item in node.job.network.addresses if item.label == used[0].label) == used[0]:
        variables[_GLOO] = used[0].label
    return variables


def _covering_range(attachments: list[Attachment]) -> str:
    """Return the smallest subnet that contains all the rails' subnets."""
    subnets = [network(subnet(attachment.address)) for attachment in attachments if attachment.address]
    cover = subnets[0]
    while not all(item.version != cover.version or item.subnet_of(cover) for item in subnets):  # type: ignore[arg-type]
        cover = cover.supernet()
    return str(cover)


def _pinned_gid(attachments: list[Attachment]) -> Variables:
    indexes = {
        gid.index
        for attachment in attachments
        if attachment.port and attachment.address
        for gid in attachment.port.gids
        if gid.roce_version == 2 and gid_address(gid) == ipaddress.ip_address(attachment.address.ip)
    }
    if len(indexes) != 1:
        raise _NotReadyError("needs a GID index for NCCL, but no single index is the RoCE v2 GID of all its rails")
    return {"NCCL_IB_GID_INDEX": str(indexes.pop())}


def _gid_selection(node: Node, version: str | None) -> Variables:
    """Return the fewest variables that make NCCL select each rail's own GID.

    A fixed index is the last resort, since it changes when addresses do.
    """
    attachments = [
        attachment
        for attachment in node.rails.values()
        if attachment.address and attachment.port and attachment.port.link_layer == "Ethernet"
    ]
    if not attachments:
        return {}
    nccl_release = release(version) if version else node.nccl.release
    ipv6 = any(attachment.address and ip(attachment.address.ip).version == 6 for attachment in attachments)
    family = {"NCCL_IB_ADDR_FAMILY": "AF_INET6"} if ipv6 else {}
    for variables in (family, {**family, "NCCL_IB_ADDR_RANGE": _covering_range(attachments)}):
        nccl = Nccl({name: Setting(value, None) for name, value in variables.items()}, nccl_release)
        if nccl.picks_gid and not any(gid_problem(nccl, attachment) for attachment in attachments):
            return variables
    return _pinned_gid(attachments)


def _rdma(node: Node, profile: Transport, version: str | None, check_mode: bool) -> Variables:
    # In check mode, the devices that rdma_drivers would have created do not exist yet.
    planned = soft_roce_devices(node) if check_mode and profile is SOFT_ROCE else {}
    if missing := [rail for rail, attachment in node.rails.items() if not attachment.port and rail not in planned]:
        raise _NotReadyError(f"has no RDMA device on {join_names(missing)}")
    ports = unique(str(attachment.port or f"{planned[rail]}:1") for rail, attachment in node.rails.items())
    return {"NCCL_IB_HCA": "=" + ",".join(ports), **_gid_selection(node, version)}


def _variables(fabric: Fabric, node: Node, survey: Survey) -> Variables:
    options, plain = survey.options[node.name], chosen_rails(fabric, survey.is_partial)
    profile = TRANSPORTS.get(options["profile"], fabric.transport)
    overrides = parse_overrides(options["overrides"])
    if missing := [rail for rail, attachment in node.rails.items() if attachment.rail.cidrs and not attachment.address]:
        raise _NotReadyError(f"has no address on {join_names(missing)}")
    variables = {**_sockets(plain, node, profile), **profile.nccl_profile, **dict(vendor_of(node).profile)}
    if profile.rdma:
        variables |= _rdma(node, profile, options["nccl_version"], survey.check_mode)
    if profile.is_roce and node.settings.traffic_class is not None:
        variables["NCCL_IB_TC"] = str(node.settings.traffic_class)
    merged = {**variables, **(_DEBUG if options["debug"] else {}), **overrides}
    return {name: value for name, value in sorted(merged.items()) if value is not None}


def _refuse_unequal(survey: Survey, wanted: dict[str, Variables]) -> None:
    exported = {name for host in wanted for name in survey.options[host]["overrides"] if not _in_file(name)}
    for name in sorted(exported):
        hosts = {variables.get(name): host for host, variables in wanted.items()}
        if len(hosts) > 1:
            raise SettingsError(
                f"job_env_overrides.{name} differs between {join_names(list(hosts.values()))}. "
                "It would be exported, and launchers copy one node's environment to all. "
                "Give it one value, or set it in the job on each node."
            )


@per_fabric
def _gloo_interfaces(fabric: Fabric) -> set[str | None]:
    return {node.job.environment.get(_GLOO) for node in fabric.nodes.values()}


def _exports(fabric: Fabric, survey: Survey, wanted: dict[str, Variables], host: str, agreed: Variables) -> Variables:
    unseen = survey.is_partial or len(wanted) < len(fabric.nodes)
    guessed = _GLOO in agreed and _GLOO not in survey.options[host]["overrides"]
    # Whether the unseen nodes have this interface is unknown, so the decision of the last full run is kept.
    # A node list is a job's nodes, which were provisioned together, so any of them shows that decision.
    decided = _gloo_interfaces(fabric) if survey.is_node_list else {fabric.nodes[host].job.environment.get(_GLOO)}
    if unseen and guessed and agreed[_GLOO] not in decided:
        return {name: value for name, value in agreed.items() if name != _GLOO}
    return agreed


def _socket_warnings(fabric: Fabric, survey: Survey, wanted: dict[str, Variables]) -> Iterator[str]:
    """Warn of nodes that cannot use the rail in their profile, or that leave the network of those outside this run."""
    selectors = {host: variables[_IFNAME] for host, variables in wanted.items() if _IFNAME in variables}
    for rail, hosts in chosen_rails(fabric, survey.is_partial).items():
        addresses = ((host, fabric.nodes[host].rails[rail].address) for host in hosts if host in selectors)
        if missing := [host for host, own in addresses if own and selects(selectors[host], own.label)]:
            yield (
                f"The main routing table of {join_names(missing)} does not lead to the peers on {rail}, "
                "which the job profile uses for sockets. Validate the fabric to find the route that is wrong."
            )
    moved = []
    for host, selector in selectors.items() if survey.absent else ():
        node = fabric.nodes[host]
        if node.nccl.text(_IFNAME) and node.bootstrap and not selects(selector, node.bootstrap[0].label):
            moved.append(host)
    if moved:
        yield (
            f"{_IFNAME} moves to another network on {join_names(moved)}, but this run left out "
            f"{join_names(survey.absent)}. Unless those have moved already, provision them too before jobs span both."
        )


def plan_profiles(survey: Survey) -> RolePlan:
    plan = RolePlan()
    for fabric in survey.fabrics:
        require_known_rails(fabric, survey.check_mode)
        wanted = {}
        for name, node in fabric.nodes.items():
            try:
                wanted[name] = _variables(fabric, node, survey)
            except _NotReadyError as error:
                plan.warnings.append(f"{name} {error}, so its job profile is not changed.")
        _refuse_unequal(survey, wanted)
        plan.warnings += _socket_warnings(fabric, survey, wanted)
        common = set.intersection(*(set(variables.items()) for variables in wanted.values())) if wanted else set()
        agreed = {name: value for name, value in sorted(common) if not _in_file(name)}
        for host, variables in wanted.items():
            plan.hosts[host] = {
                "conf_file": vendor_of(fabric.nodes[host]).system_conf,
                "nccl_conf": {name: value for name, value in variables.items() if _in_file(name)},
                "exports": _exports(fabric, survey, wanted, host, agreed),
            }
            if survey.is_node_list:
                plan.hosts[host]["removable"] = sorted(_DERIVED.union(survey.options[host]["overrides"]))
    return plan
