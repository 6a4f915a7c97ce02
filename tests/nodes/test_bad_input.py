"""Bad inventories and variables stop a playbook with a message, before it contacts any node."""

import json

import pytest

from lab.namespaces import NamespaceCluster
from tests.support.runs import play


@pytest.fixture(scope="module")
def node():
    with NamespaceCluster(1) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("playbook", "inventory", "options", "message"),
    [
        ("site.yml", {}, [], "no host in the group 'fabric' (groups with hosts: none)"),
        ("playbooks/validate.yml", {"gpu": {"hosts": {"node1": None}}}, [], "(groups with hosts: gpu)"),
        (
            "playbooks/validate.yml",
            {"fabric": {"hosts": {"node1": None}}, "login": {"hosts": {"head": None}}},
            ["--limit", "head"],
            "--limit leaves no host of the group 'fabric'",
        ),
    ],
)
def test_no_nodes(node, playbook, inventory, options, message):
    node.inventory.write_text(json.dumps({"all": {"children": inventory}}))
    run = play(node, playbook, *options)
    assert not run.ok
    assert message in run.output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"fabric_transport": "rocee"}, "Did you mean roce?"),
        ({"fabric_networks": ["192.0.2.0/33"]}, "fabric_networks[0] has '192.0.2.0/33', which is not a CIDR"),
        ({"fabric_networks": None, "fabric_network": ["192.0.2.0/24"]}, "Did you mean fabric_networks?"),
    ],
)
def test_bad_variable(node, variables, message):
    node.write_inventory(**variables)
    run = play(node, "site.yml")
    assert not run.ok
    assert message in run.output
    assert "Provision the fabric" not in run.output


def test_the_group_can_be_named_in_the_inventory(node):
    node.write_inventory(fabric_load="none")
    group = json.loads(node.inventory.read_text())["fabric"]
    node.inventory.write_text(json.dumps({"all": {"vars": {"fabric_group": "gpu"}, "children": {"gpu": group}}}))
    assert [entry["name"] for entry in play(node, "playbooks/validate.yml").report["nodes"]] == ["node1"]
