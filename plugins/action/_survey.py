"""Survey a node for a role."""

from __future__ import annotations

from ..plugin_utils._ansible.survey import SurveyAction


class ActionModule(SurveyAction):
    pass
