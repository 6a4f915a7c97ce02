"""Plan each rail's interface on each node."""

from __future__ import annotations

import ipaddress
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._common.codec import encode
from ...module_utils._configure.fabric_links.link import FIRST_RAIL_TABLE, Link
from .._cluster.topology import Attachment, Node
from .._common.addresses import ip, network, within
from .._common.errors import SettingsError, on_host
from .._common.text import grouped, join_names
from .._config.rails import Rail, share_subnet
from .._config.values import parse_addresses, parse_text, refuse_unknown_keys
from .plan import RolePlan, Survey

_FULL_MEMBER = 0x8000
_LONGEST_INTERFACE_NAME = 15


def _address(rail: Rail, value: Any) -> str:
    name = f"fabric_links_addresses.{rail.name}"
    given = parse_text(name, value, r"[^/]+(/\d{1,3})?", "an address such as 192.0.2.1/24")
    text, _slash, length = given.partition("/")
    (address,) = parse_addresses(name, [text])
    holding = [cidr for cidr in rail.cidrs if within(address, [cidr])]
    if rail.cidrs and not holding:
        raise SettingsError(f"{name} is {address}, which is not in {join_names(rail.cidrs)}.")
    if not (length or holding) or int(length or 0) > ip(address).max_prefixlen:
        raise SettingsError(f"{name} needs a prefix length that fits, as in {address}/24.")
    subnet = network(f"{address}/{length or network(holding[0]).prefixlen}")
    if subnet.version == 4 and subnet.num_addresses > 2 and ip(address) in (subnet[0], subnet[-1]):
        raise SettingsError(f"{name} is {address}, which is the first or last address of {subnet}.")
    return f"{address}/{subnet.prefixlen}"


def _gateway(rail: Rail, value: Any, address: str | None) -> str:
    name = f"fabric_links_gateways.{rail.name}"
    (gateway,) = parse_addresses(name, [str(value)])
    if not address or not within(gateway, [address]) or address.startswith(f"{gateway}/"):
        raise SettingsError(f"{name} is {gateway}, which is not another address in the node's subnet on that rail.")
    return gateway


def _partition_key(rail: Rail, value: Any) -> int:
    name = f"fabric_links_partitions.{rail.name}"
    key = int(parse_text(name, value, r"0[xX][\da-fA-F]{1,4}|[1-9]\d{0,4}", "a partition key such as 0x8001"), 0)
    if not 0 < key & ~_FULL_MEMBER < 0x7FFF:
        raise SettingsError(f"{name} needs a key from 0x0001 to 0x7ffe, with or without 0x8000.")
    return key


def _given(rail: Rail, rails: Collection[str], options: Mapping[str, Any]) -> list[Any]:
    """Return the rail's address, gateway and partition key as the inventory gives them."""
    values = []
    for key in ("addresses", "gateways", "partitions"):
        by_rail = {str(name).lower(): value for name, value in options[key].items() if value not in (None, "")}
        refuse_unknown_keys(f"fabric_links_{key}", by_rail, tuple(rails))
        values.append(by_rail.get(rail.name))
    return values


def check_addresses(rails: Sequence[Rail], options: Mapping[str, Any]) -> None:
    """Check the addresses, gateways and partitions, as far as that is possible without the node."""
    if not rails:
        raise SettingsError("fabric_links does not act on guessed rails; set fabric_networks.")
    for rail in rails:
        given, gateway, pkey = _given(rail, [item.name for item in rails], options)
        address = _address(rail, given) if given else None
        if gateway and address:
            _gateway(rail, gateway, address)
        elif gateway:
            parse_addresses(f"fabric_links_gateways.{rail.name}", [str(gateway)])
        if pkey:
            _partition_key(rail, pkey)


def _in_partition(link: Link, rail: Rail, value: Any) -> Link:
    name = f"fabric_links_partitions.{rail.name}"
    key = _partition_key(rail, value)
    if not link.infiniband:
        raise SettingsError(f"{name} needs an InfiniBand rail.")
    parent = re.sub(r"\.[\da-f]{4}$", "", link.interface)
    if len(child := f"{parent}.{key | _FULL_MEMBER:04x}") > _LONGEST_INTERFACE_NAME:
        raise SettingsError(f"{name} would create the interface {child}, and the kernel allows 15 characters.")
    return replace(link, interface=child, parent=parent, pkey=key | _FULL_MEMBER)


def _link(node: Node, options: Mapping[str, Any], attachment: Attachment, mark: int) -> Link | None:
    rail = attachment.rail
    given, gateway, pkey = _given(rail, node.rails, options)
    if given and not attachment.interface:
        check_nic = "Check that its NIC is present and its driver loaded."
        advice = check_nic if rail.devices else "Name it in that rail's devices."
        raise SettingsError(f"No interface is known for {rail.name} of fabric_networks. {advice}")
    present = attachment.address and f"{attachment.address.ip}/{attachment.address.prefix_length}"
    address = _address(rail, given) if given else present
    if not attachment.interface or not address:
        return None
    link = Link(
        interface=attachment.interface.name,
        mark=mark,
        address=address,
        address_is_given=bool(given),
        cidrs=rail.cidrs,
        mtu=rail.mtu,
        gateway=_gateway(rail, gateway, address) if gateway else None,
        source_routed=any(share_subnet(rail, other.rail) for other in node.rails.values() if other is not attachment),
        infiniband=attachment.on_infiniband,
        ipoib_mode=options["ipoib_mode"] if attachment.on_infiniband and options["ipoib_mode"] != "keep" else None,
    )
    if pkey and (child := _in_partition(link, rail, pkey)).interface != link.interface and present:
        raise SettingsError(
            f"{link.interface} has {present}. Remove that address before {rail.name} moves to a partition."
        )
    return child if pkey else link


def _links(node: Node, options: Mapping[str, Any], plan: RolePlan) -> Iterator[Link]:
    links = []
    for index, attachment in enumerate(node.rails.values()):
        if link := _link(node, options, attachment, FIRST_RAIL_TABLE + index):
            links.append(link)
        elif attachment.rail.cidrs:
            plan.warnings.append(
                f"{node.name} has no address on {attachment.rail.name}; give one in fabric_links_addresses."
            )
    for name, count in Counter(link.interface for link in links).items():
        if count > 1:
            raise SettingsError(f"{name} is the interface of {count} rails; give each its own devices.")
    subnets = Counter(ipaddress.ip_interface(str(link.address)).network for link in links)
    for link in links:
        shared = subnets[ipaddress.ip_interface(str(link.address)).network] > 1
        yield replace(link, source_routed=link.source_routed or shared)


def _refuse_duplicates(addresses: Iterable[tuple[str, str, str]]) -> None:
    """Fail if an address occurs twice in a fabric. The items are (fabric, host, address)."""
    users = grouped(((fabric, address), host) for fabric, host, address in addresses)
    for (_fabric, address), hosts in users.items():
        if len(hosts) > 1:
            raise SettingsError(f"{join_names(hosts)} would all have {address}. Correct fabric_links_addresses.")


def refuse_duplicate_addresses(addresses: Mapping[tuple[str, str], Any]) -> None:
    """Fail if the inventory gives an address twice, even to a node outside this run.

    `addresses` has fabric_links_addresses by fabric and host.
    """
    _refuse_duplicates(
        (fabric, host, str(address).partition("/")[0].strip().lower())
        for (fabric, host), given in addresses.items()
        for address in (filter(None, given.values()) if isinstance(given, Mapping) else ())
    )


def plan_links(survey: Survey) -> RolePlan:
    plan = RolePlan()
    for fabric in survey.fabrics:
        if fabric.discovery or fabric.rail_ambiguity:
            reason = fabric.rail_ambiguity or "it does not act on a guess; set fabric_networks"
            raise SettingsError(f"fabric_links cannot tell the rails of {fabric.name}: {reason}.")
        links = {}
        for name, node in fabric.nodes.items():
            with on_host(name):
                links[name] = list(_links(node, survey.options[name], plan))
            peers = len(fabric.nodes) + len(survey.absent)
            plan.hosts[name] = {"links": list(map(encode, links[name])), "neighbours": peers * len(links[name])}
        _refuse_duplicates((fabric.name, name, link.ip) for name in links for link in links[name])
    return plan
