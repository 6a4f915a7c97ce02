#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _fabric_links
short_description: Configure the rails' interfaces through the node's network manager (private)
description:
  - Private to the collection. Use the role fabric_links.
author: The Railyard contributors
options:
  plan:
    description: JSON with the node's links, and the number of neighbours that it has on them.
    type: json
    required: true
  may_disrupt:
    description: Whether an interface that is in use may lose its link or an address.
    type: bool
    required: true
  host:
    description: The inventory's name for this node.
    type: str
    required: true
"""

import json
from typing import NamedTuple

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._common.codec import decode
from ..module_utils._common.commands import restrict_path_to_root_owned, run
from ..module_utils._configure.fabric_links import kernel, live
from ..module_utils._configure.fabric_links.apply import apply, configuration_of
from ..module_utils._configure.fabric_links.link import Link, LinkError
from ..module_utils._configure.fabric_links.manager import Configuration
from ..module_utils._configure.managed_files import edits_for, text_of
from ..module_utils._observe.connection import ssh_addresses
from ..module_utils._observe.work import disruption_blocker


def _why_pending(module: AnsibleModule, link: Link, disruptive: bool, guarded: set[str]) -> str | None:
    if {link.interface, link.parent} & guarded:
        return "Ansible comes in by that interface, so connect over another network to change it"
    if (ends := ssh_addresses()) and link.attracts(ends[0]):
        raise LinkError(f"its routes would take the replies to Ansible's controller, {ends[0]}")
    if not live.in_use(link.interface):
        return None
    consent = module.params["may_disrupt"] or not disruptive
    return disruption_blocker(consent, "fabric_links_change_on", module.params["host"], drops_links=disruptive)


class _Change(NamedTuple):
    configuration: Configuration
    words: str
    why_pending: str | None


def _change(module: AnsibleModule, link: Link, guarded: set[str]) -> _Change | None:
    configuration, differences = configuration_of(link), live.differences(link)
    if configuration.takes_over and configuration.diffs:
        lost = live.unowned(link, "")
        differences += [live.Difference(f"give up {what}", disruptive=True) for what in lost]
    if not differences and not configuration.diffs:
        return None
    words = f"{link.interface}: {', '.join(item.text for item in differences) or 'store its settings'}"
    disruptive = any(item.disruptive for item in differences)
    return _Change(configuration, words, _why_pending(module, link, disruptive, guarded))


def _make(module: AnsibleModule, change: _Change) -> list[dict[str, str]]:
    host, interface = module.params["host"], change.configuration.link.interface
    if change.why_pending:
        module.warn(f"Pending on {host}, {change.words}; {change.why_pending}.")
        return []
    may_drop = module.params["may_disrupt"] or not live.in_use(interface)
    if not module.check_mode and (warning := apply(change.configuration, module, may_drop)):
        module.warn(f"On {host}, {warning}")
    return [*change.configuration.diffs, {"prepared": f"{change.words}\n"}]


def _set_kernel(module: AnsibleModule, links: list[Link], pending: list[Link], neighbours: int) -> list[dict[str, str]]:
    """A link whose change is pending gets no new setting, and keeps those that it has."""
    settled = [link for link in links if link not in pending]
    stored = text_of(kernel.FILE) or ""
    kept = [link for link in links if link in settled or f"/{link.interface}/" in stored]
    edits = edits_for({kernel.FILE: kernel.file_text(kernel.settings(kept, neighbours))})
    wanted = kernel.settings(settled, neighbours)
    stale = {name: value for name, value in wanted.items() if kernel.current(name) not in ("", str(value))}
    if not module.check_mode:
        for edit in edits:
            edit.make(module)
        for name, value in stale.items():
            kernel.set_now(name, value)
        for link in settled:
            # Until now, peers' addresses may have been learnt from their other ports.
            if any(f"/{link.interface}/" in name for name in stale):
                run(["ip", "neighbour", "flush", "dev", link.interface])
    said = "".join(f"sysctl {name} = {value}\n" for name, value in stale.items())
    return [edit.diff for edit in edits] + ([{"prepared": said}] if said else [])


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "plan": {"type": "json", "required": True},
            "may_disrupt": {"type": "bool", "required": True},
            "host": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    plan = json.loads(module.params["plan"])
    guarded = live.ssh_interfaces()
    links = [decode(Link, link) for link in plan["links"]]
    diffs: list[dict[str, str]] = []
    changes: list[_Change] = []
    what = "the links"
    try:
        # Every link is looked at before any is changed.
        for link in links:
            what = link.interface
            changes += filter(None, [_change(module, link, guarded)])
        for change in changes:
            what = change.configuration.link.interface
            diffs += _make(module, change)
        what = "the kernel's settings"
        pending = [change.configuration.link for change in changes if change.why_pending]
        diffs += _set_kernel(
            module, links, pending + [link for link in links if link.interface in guarded], plan["neighbours"]
        )
    except (LinkError, OSError) as error:
        module.fail_json(msg=f"Cannot configure {what}: {error}.", changed=bool(diffs))
    module.exit_json(changed=bool(diffs), diff=diffs)


if __name__ == "__main__":
    main()
