"""Reject an empty group or an invalid variable before any node is contacted."""

from __future__ import annotations

from ansible.inventory.manager import split_host_pattern

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result, plain, settings_variables
from ..plugin_utils._ansible.spelling import check_variable_names
from ..plugin_utils._catalogue import CATALOGUE
from ..plugin_utils._common.errors import SettingsError, on_host
from ..plugin_utils._common.text import safe_repr
from ..plugin_utils._config.settings import check_agreement, parse_settings
from ..plugin_utils._config.variables import DEFAULTS
from ..plugin_utils._config.waivers import refuse_unknown_codes
from ..plugin_utils._provision.fabric_links import refuse_duplicate_addresses
from ..plugin_utils._report.files import report_directory, set_aside_report
from ..plugin_utils._validation.checks.registry import refuse_unknown_checks


class ActionModule(ControllerAction):
    ARGUMENTS = {"group": {"type": "str", "required": True}, "will_report": {"type": "bool", "default": False}}

    def _check_group_is_visible(self, group: str) -> None:
        """Reject a `fabric_group` that a play's `hosts` cannot see. Ansible would match no host and exit 0."""
        hostvars = self.task_vars["hostvars"]
        own, on_localhost = (plain(hostvars[host].get("fabric_group")) for host in (self.host, "localhost"))
        if own == group != (on_localhost or DEFAULTS["fabric_group"]):
            raise SettingsError(
                f"fabric_group is set for {self.host} or one of its groups, where plays cannot see it. "
                "Set it for the group all, or with -e."
            )

    def _fail_on_empty_group(self, group: str) -> None:
        groups = self.task_vars["groups"]
        if self.matching_hosts(group):
            raise SettingsError(f"--limit leaves no host of the group {safe_repr(group)}.")
        others = ", ".join(name for name in groups if groups[name] and name not in ("all", "ungrouped")) or "none"
        raise SettingsError(
            f"The inventory has no host in the group {safe_repr(group)} (groups with hosts: {others}). "
            "Give an inventory with -i, or name the group with -e fabric_group=NAME."
        )

    def _refuse_unknown_parts(self, pattern: str) -> None:
        """Reject a pattern with a part that names nothing. Ansible would only warn, and the other nodes could pass."""
        groups = self.task_vars["groups"]
        known = {*groups, *groups["all"]}
        for part in split_host_pattern(pattern) if pattern not in known else ():
            if part in known or part.startswith(("!", "&")):
                continue
            # In a pattern with commas, Ansible does not split at colons.
            if split_host_pattern(part) != [part] or not self.matching_hosts(part):
                raise SettingsError(
                    f"fabric_group has {safe_repr(part)}, which matches no host or group of the inventory."
                )

    def act(self, arguments: Arguments) -> Result:
        group, hostvars = arguments["group"], self.task_vars["hostvars"]
        members = set(self.matching_hosts(group))
        hosts = {host: hostvars[host] for host in self.play_hosts() if host in members}
        play_variables = {name: value for name, value in self.variables().items() if name in self._task.get_play().vars}
        if arguments["will_report"]:
            first = self.variables() | settings_variables(next(iter(hosts.values()), {})) | play_variables
            set_aside_report(report_directory({"fabric_report_dir": first.get("fabric_report_dir")}))
        check_variable_names(self._task, self.task_vars, hosts)
        self._check_group_is_visible(group)
        if not hosts:
            self._fail_on_empty_group(group)
        self._refuse_unknown_parts(group)
        settings = {}
        for host, variables in hosts.items():
            with on_host(host):
                settings[host] = parse_settings(settings_variables(variables) | play_variables)
                refuse_unknown_codes(settings[host].waivers, CATALOGUE)
                refuse_unknown_checks(settings[host])
        check_agreement(settings)
        if any("fabric_links_addresses" in variables for variables in hosts.values()):
            addresses = {}
            for host in sorted(members):
                variables = hostvars[host]
                addresses[str(variables.get("fabric_name")), host] = plain(variables.get("fabric_links_addresses"))
            refuse_duplicate_addresses(addresses)
        return {}
