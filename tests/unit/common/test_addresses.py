"""The address classification must agree with Python's `ipaddress`."""

import ipaddress
import itertools

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Address
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.addresses import node_local_kind, subnet, within

KINDS = {
    "0.0.0.1": None,
    "126.255.255.255": None,
    "127.0.0.0": "loopback",
    "127.255.255.255": "loopback",
    "128.0.0.0": None,
    "169.254.0.0": "link-local",
    "169.254.255.255": "link-local",
    "169.255.0.0": None,
    "255.255.255.255": None,
    "::": None,
    "::1": "loopback",
    "::7f00:1": None,
    "fd00::5": None,
    "fe80::1": "link-local",
    "fe80::1%eth0": "link-local",
    "febf:ffff::1": "link-local",
    "fec0::1": None,
}


@pytest.mark.parametrize(("text", "kind"), KINDS.items())
def test_addresses_that_other_nodes_cannot_reach(text, kind):
    assert node_local_kind(Address("eth0", "eth0", text, 24)) == kind
    assert node_local_kind(Address("docker0", "docker0", text, 24)) == (kind or "a container bridge")


@pytest.mark.parametrize("text", KINDS)
def test_subnets(text):
    for length in range(ipaddress.ip_address(text).max_prefixlen + 1):
        expected = ipaddress.ip_network((text.partition("%")[0], length), strict=False)
        assert subnet(Address("eth0", "eth0", text, length)) == str(expected)


@pytest.mark.parametrize("text", KINDS)
def test_within_agrees_with_ipaddress(text):
    """Some of the networks overlap or adjoin."""
    cidrs = (
        "0.0.0.0/0",
        "126.0.0.0/8",
        "127.0.0.0/8",
        "127.0.0.0/9",
        "128.0.0.0/32",
        "::/127",
        "fe80::/10",
        "fec0::/10",
    )
    for chosen in itertools.combinations(cidrs, 3):
        assert within(text, chosen) == any(ipaddress.ip_address(text) in ipaddress.ip_network(cidr) for cidr in chosen)
