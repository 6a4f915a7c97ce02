"""Run a role's module with the role's variables parsed. meta/runtime.yml routes the modules here."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._ansible.action import plain
from ..plugin_utils._ansible.boot_program import BOOT_PROGRAMS, boot_program
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._common.text import sanitize
from ..plugin_utils._provision.variables import parse_role_options

# Any other module is named after its role.
_ROLES = {"_opensm_instances": "opensm", "_rdma_devices": "rdma_drivers"}


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        super().run(tmp, task_vars)
        module = plain(self._task.action).rpartition(".")[2]
        role, host = _ROLES.get(module, module[1:]), plain((task_vars or {})["inventory_hostname"])
        try:
            arguments = parse_role_options(role, host, plain(self._task.args))
            if role in BOOT_PROGRAMS:
                # A module cannot read its own source, so it is given the files to install.
                arguments["program"] = boot_program(role)
            return self._execute_module(f"railyard.fabric.{module}", arguments, task_vars=task_vars)
        except SettingsError as error:
            return {"changed": False, "failed": True, "msg": sanitize(str(error))}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
