"""Refuse an empty group or a bad variable before any node is touched."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import ControllerAction, Result, plain, settings_variables
from ..plugin_utils._ansible.spelling import check_names
from ..plugin_utils._catalogue import CATALOGUE
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._common.text import safe_repr
from ..plugin_utils._config.settings import check_agreement, parse_settings
from ..plugin_utils._config.variables import DEFAULTS
from ..plugin_utils._config.waivers import refuse_unknown_codes
from ..plugin_utils._provision.fabric_links import refuse_duplicates_given
from ..plugin_utils._report.files import report_directory, set_aside_report
from ..plugin_utils._validation.checks.registry import refuse_unknown_checks


class ActionModule(ControllerAction):
    ARGUMENTS = {"group": {"type": "str", "required": True}, "will_report": {"type": "bool", "default": False}}

    def _refuse_a_group_that_plays_cannot_see(self, group: str) -> None:
        """A play's `hosts` has no host's variables. It would match nobody, and Ansible would exit 0."""
        hostvars = self.task_vars["hostvars"]
        own, seen = (plain(hostvars[host].get("fabric_group")) for host in (self.host, "localhost"))
        if own == group != (seen or DEFAULTS["fabric_group"]):
            raise SettingsError(
                f"fabric_group is set for {self.host} or a group of it, where plays cannot see it. "
                "Set it for the group all, or with -e."
            )

    def _refuse_no_hosts(self, group: str) -> None:
        groups = self.task_vars["groups"]
        if groups.get(group):
            raise SettingsError(f"--limit leaves no host of the group {safe_repr(group)}.")
        others = ", ".join(name for name in groups if groups[name] and name not in ("all", "ungrouped")) or "none"
        raise SettingsError(
            f"The inventory has no host in the group {safe_repr(group)} (groups with hosts: {others}). "
            "Give an inventory with -i, or name the group with -e fabric_group=NAME."
        )

    def act(self, arguments: dict[str, Any]) -> Result:
        group, hostvars = arguments["group"], self.task_vars["hostvars"]
        members = set(plain(self.task_vars["groups"].get(group, [])))
        hosts = {host: hostvars[host] for host in plain(self.task_vars["ansible_play_hosts_all"]) if host in members}
        in_play = {name: value for name, value in self.variables().items() if name in self._task.get_play().vars}
        if arguments["will_report"]:
            first = self.variables() | settings_variables(next(iter(hosts.values()), {})) | in_play
            set_aside_report(report_directory({"fabric_report_dir": first.get("fabric_report_dir")}))
        check_names(self._task, self.task_vars, hosts)
        self._refuse_a_group_that_plays_cannot_see(group)
        if not hosts:
            self._refuse_no_hosts(group)
        settings = {}
        for host, variables in hosts.items():
            try:
                settings[host] = parse_settings(settings_variables(variables) | in_play)
                refuse_unknown_codes(settings[host].waivers, CATALOGUE)
                refuse_unknown_checks(settings[host])
            except SettingsError as error:
                raise SettingsError(f"On {host}: {error}") from None
        check_agreement(settings)
        if any("fabric_links_addresses" in variables for variables in hosts.values()):
            everyone = ((host, hostvars[host]) for host in sorted(members))
            refuse_duplicates_given(
                {
                    (str(own.get("fabric_name")), host): plain(own.get("fabric_links_addresses"))
                    for host, own in everyone
                }
            )
        return {}
