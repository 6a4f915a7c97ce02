"""The names and addresses that every node's /etc/hosts should have."""

from __future__ import annotations

import re
from collections import defaultdict

from ...module_utils._common.codec import encode
from ...module_utils._common.hosts_file import TAG, NodeNames
from .._cluster.partial_run import update_names_command, validate_with_others_command
from .._cluster.socket_choice import chosen_rails
from .._cluster.topology import Fabric, Node
from .._common.addresses import working_addresses
from .._common.errors import SettingsError
from .._common.text import join_names, unique
from .plan import RolePlan, Survey, require_known_rails

_HOSTNAME = re.compile(r"(?!localhost(\.|$))(?![\d.]+$)\w[\w-]{0,62}(\.\w[\w-]{0,62})*", re.ASCII | re.IGNORECASE)
_RENAME = "Set fabric_hosts_set_hostname to true, to name each node as the inventory does."


def check_hostname(hostname: object, host: str, is_given: bool) -> None:
    """Raise SettingsError unless the name is a valid host name."""
    if not isinstance(hostname, str) or not _HOSTNAME.fullmatch(hostname) or len(hostname) > 64:
        advice = "Give it another in fabric_hosts_hostname." if is_given else _RENAME
        raise SettingsError(f"{hostname!r} cannot be the host name of {host}. {advice}")


def _names(node: Node, hostname: str) -> tuple[str, ...]:
    """Return the host name, the long forms that the node already uses, and the short form."""
    short = hostname.partition(".")[0]
    known = [word for line in node.job.names.hosts_lines for word in line.text.partition("#")[0].split()[1:]]
    long_forms = [name for name in (*known, node.job.names.fqdn) if name.startswith(f"{short}.")]
    return unique([*filter(_HOSTNAME.fullmatch, [hostname, *long_forms] if "." in hostname else long_forms), short])


def _current_address(node: Node, own: tuple[str, ...]) -> str | None:
    """Return the working address to which the host name resolves without Railyard's entries."""
    names = node.job.names
    foreign = [line.text.split()[0] for line in names.hosts_lines if TAG not in line.text]
    addresses = foreign if names.hosts_lines else names.lookup.addresses
    return next((address for address in addresses if address in own), None)


def _node_names(fabric: Fabric, node: Node, hostname: str, repoint: bool, partial: bool) -> NodeNames:
    on_rails = {name: attachment.address.ip if attachment.address else None for name, attachment in node.rails.items()}
    on_rails = {name: address for name, address in on_rails.items() if address or node.rails[name].rail.cidrs}
    working = [item.ip for item in working_addresses(node.job.network) if fabric.owners[item.ip] == [node.name]]
    own = unique([*working, *filter(None, on_rails.values())])
    # Whoever looks the host name up connects without binding a source address.
    chosen = chosen_rails(fabric, partial)
    plain = (address for name, address in on_rails.items() if name in chosen or not node.management)
    hostname_address = next(plain, node.management.ip if node.management else None)
    if not repoint and hostname == node.job.names.hostname:
        # While the resolver is down, it is unknown whether the name works.
        hostname_address = None if node.job.names.lookup.temporary else _current_address(node, own) or hostname_address
    return NodeNames(node.name, _names(node, hostname), hostname_address, own, on_rails, repoint)


def _after_a_partial_run(survey: Survey) -> list[str]:
    """Return the commands that introduce new nodes to those outside this run, and test them together."""
    new = [name for fabric in survey.fabrics for name, node in fabric.nodes.items() if not node.job.names.provisioned]
    if not new or not survey.absent:
        return []
    update = update_names_command(survey.invocation)
    test = validate_with_others_command(survey.invocation, survey.fabrics, survey.absent)
    return [
        f"This run left out {join_names(survey.absent)}, so they and {join_names(new)} do not know each other's names.",
        f"To update them:  {update}",
        f"Then, to test the new nodes against old ones:  {test}",
    ]


def plan_hosts(survey: Survey) -> RolePlan:
    plan, nodes, hosts_by_name = RolePlan(), [], defaultdict(list)
    for fabric in survey.fabrics:
        require_known_rails(fabric, survey.check_mode)
        for node in fabric.nodes.values():
            options, current = survey.options[node.name], node.job.names.hostname
            hostname = options["hostname"] or current
            check_hostname(hostname, node.name, bool(options["hostname"]))
            nodes.append(_node_names(fabric, node, hostname, options["repoint"], survey.is_partial))
            hosts_by_name[nodes[-1].names[-1].lower()].append(node.name)
            plan.hosts[node.name] = encode(nodes[-1])
            if node.job.names.lookup.temporary and not nodes[-1].hostname_address:
                plan.warnings.append(
                    f"The resolver of {node.name} does not respond, so its plain host name is not changed. "
                    "If there is no DNS, set fabric_hosts_repoint_hostname for that node."
                )
            if missing := [rail for rail, address in nodes[-1].rails.items() if not address]:
                plan.warnings.append(f"{node.name} has no address on {join_names(missing)}; its old entries are kept.")
    for name, hosts in hosts_by_name.items():
        if len(hosts) > 1:
            advice = "Give each its own fabric_hosts_hostname." if survey.options[hosts[0]]["hostname"] else _RENAME
            raise SettingsError(f"{join_names(hosts)} have the same host name, {name}. {advice}")
    plan.shared = {
        "nodes": list(plan.hosts.values()),
        "absent": [name for name in unique([*survey.inventory, *survey.absent]) if name not in plan.hosts],
        "keep_others": survey.is_node_list,
    }
    plan.notes += _after_a_partial_run(survey)
    return plan
