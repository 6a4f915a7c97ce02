"""Check the variables of the role opensm, and compute this host's configuration."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result, plain
from ..plugin_utils._ansible.survey import show_plan, store_plan
from ..plugin_utils._config.settings import parse_settings
from ..plugin_utils._config.variables import DEFAULTS
from ..plugin_utils._provision.opensm import chosen_hosts, configuration, rail_devices
from ..plugin_utils._provision.plan import RolePlan


class ActionModule(ControllerAction):
    PURPOSE = "provision"
    ARGUMENTS = {
        "hosts": {"type": "raw", "required": True},
        "partitions": {"type": "list", "required": True},
        "options": {"type": "dict", "required": True},
    }

    def act(self, arguments: Arguments) -> Result:
        inventory = plain(self.task_vars["groups"]["all"])
        # A user's own play may run the role on other hosts, or have no such group.
        group = self.matching_hosts(self.variables().get("fabric_group") or DEFAULTS["fabric_group"])
        visited = [*(group or inventory), *self.play_hosts()]
        hosts = chosen_hosts(arguments["hosts"], inventory, visited)
        if self.host not in hosts:
            return {}
        files = configuration(hosts.index(self.host), arguments["partitions"], arguments["options"])
        plan = {"hosts": hosts, "devices": rail_devices(parse_settings(self.variables()).rails)}
        # The files are not shown, since opensm.conf may have management keys.
        show_plan("opensm", RolePlan({self.host: plan}))
        return {**plan, "id": store_plan(RolePlan({self.host: files}))}
