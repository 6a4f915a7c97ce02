"""Survey a node for a role."""

from __future__ import annotations

from typing import Any

from ..module_utils._model.snapshot import Snapshot
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.survey import SurveyAction
from ..plugin_utils._config.settings import Settings


class ActionModule(SurveyAction):
    def extend_survey(self, snapshot: Snapshot, settings: Settings, options: dict[str, Any]) -> Result:
        software = snapshot.job.software
        # A libnccl that does not load counts too, since validation would not use another in its place.
        nccl = software.has_cuda_torch or software.libnccl or software.libnccl_error
        has = {"torch": software.torch is not None, "nccl": bool(nccl)}
        return {"has": has, "os_family": snapshot.host.os_family}
