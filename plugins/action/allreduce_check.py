"""See plugins/modules/allreduce_check.py."""

from __future__ import annotations

from ..plugin_utils._ansible.check import CHECK_ARGUMENTS, CheckAction


class ActionModule(CheckAction):
    PURPOSE = "allreduce"
    ARGUMENTS = {
        **CHECK_ARGUMENTS,
        "load": {"type": "str"},
        "startup_timeout": {"type": "float"},
        "allreduce_timeout": {"type": "float"},
    }
    OTHER_CHECKS = ("node", "names", "environment")
    STARTING = "start_allreduce"
    FOLLOWING = ()
    FINISHING = "collect_allreduce"
