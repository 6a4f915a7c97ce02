"""See plugins/modules/allreduce_check.py."""

from __future__ import annotations

from ..plugin_utils._ansible.check import CHECK_ARGUMENTS, CheckAction
from ..plugin_utils._engine.single_check import CheckSteps


class ActionModule(CheckAction):
    PURPOSE = "allreduce"
    ARGUMENTS = {
        **CHECK_ARGUMENTS,
        "load": {"type": "str"},
        "startup_timeout": {"type": "float"},
        "allreduce_timeout": {"type": "float"},
    }
    STEPS = CheckSteps(("node", "names", "environment"), start="start_allreduce", follow=(), finish="collect_allreduce")
