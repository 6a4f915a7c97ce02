"""Plan what the role health_check stores on each node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._common.codec import encode
from .._common.errors import SettingsError
from .._provision.plan import RolePlan
from .reference import SavedValidation


def plan_health_checks(path: Path, hosts: Sequence[str], max_out: int) -> RolePlan:
    """Return each host's own part of the saved validation, or else why it has none."""
    validation, plan = SavedValidation(path), RolePlan()
    for host in hosts:
        plan.hosts[host] = own = {"host": host, "max_out": max_out, "reference": None, "problem": ""}
        try:
            own["reference"] = json.loads(json.dumps(validation.reference(host), default=encode))
        except SettingsError as error:
            own["problem"] = str(error)
    return plan
