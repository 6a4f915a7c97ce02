"""Apply a finding's patch to the job's manifest, on the controller."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result
from ..plugin_utils._common.text import sanitize
from ..plugin_utils._config.manifest_edit import parse_patch, patch_manifest
from ..plugin_utils._config.values import parse_path


class ActionModule(ControllerAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}, "patch": {"type": "raw", "required": True}}

    def act(self, arguments: Arguments) -> Result:
        path, patch = parse_path("path", arguments["path"]), parse_patch(arguments["patch"])
        diff = patch_manifest(path, patch, self._task.check_mode)
        return {
            "changed": diff is not None,
            **({"diff": {"prepared": sanitize(diff)}} if diff and self._task.diff else {}),
        }
