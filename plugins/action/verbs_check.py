"""See plugins/modules/verbs_check.py."""

from __future__ import annotations

from ..plugin_utils._ansible.check import PATH_ARGUMENTS, CheckAction
from ..plugin_utils._engine.single_check import CheckSteps


class ActionModule(CheckAction):
    PURPOSE = "verbs"
    ARGUMENTS = PATH_ARGUMENTS
    STEPS = CheckSteps(("node", "environment", "tcp"))
