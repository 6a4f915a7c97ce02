"""Survey a node for a role."""

from __future__ import annotations

from typing import Any

from ..module_utils._model.snapshot import Snapshot
from ..plugin_utils._cluster.settings import Settings
from ..plugin_utils._runtime.action import Result
from ..plugin_utils._runtime.survey import SurveyAction


class ActionModule(SurveyAction):
    def look_further(self, snapshot: Snapshot, settings: Settings, options: dict[str, Any]) -> Result:
        return {"has_torch": snapshot.job.software.torch is not None, "os_family": snapshot.host.os_family}
