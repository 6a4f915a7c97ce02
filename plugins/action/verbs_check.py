"""See plugins/modules/verbs_check.py."""

from __future__ import annotations

from ..plugin_utils._ansible.check import PATH_ARGUMENTS, CheckAction


class ActionModule(CheckAction):
    PURPOSE = "verbs"
    ARGUMENTS = PATH_ARGUMENTS
    OTHER_CHECKS = ("node", "environment", "tcp")
