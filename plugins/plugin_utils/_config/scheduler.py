"""Parse the `fabric_scheduler*` variables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ...module_utils._model.scheduler import Access
from .pod import parse_access
from .values import normalize_choice, parse_boolean, parse_choice, parse_text
from .variables import with_defaults

COUNT_OR_PERCENTAGE = r"(?a)\d{1,7}|(100|\d\d?(\.\d{1,7})?) ?%"


@dataclass(frozen=True)
class SchedulerConfig:
    """The configuration of the scheduler hooks, which drain and resume nodes."""

    access: Access
    host: str
    """The host that runs the scheduler's commands. Empty for the controller."""
    max_out: str
    resume: bool
    node: str

    def allowed(self, size: int) -> int:
        """Return how many nodes of a cluster of this size may be out of service."""
        return share_of(self.max_out, size)


def share_of(limit: str, size: int) -> int:
    """Return a limit, which is a count or a percentage of `size`, as a count."""
    return math.floor(Fraction(limit[:-1].strip()) * size / 100) if limit.endswith("%") else int(limit)


def parse_scheduler_config(variables: Mapping[str, Any]) -> SchedulerConfig:
    value = with_defaults(variables)

    def text(key: str, pattern: str, expected: str) -> str:
        name = f"fabric_scheduler_{key}"
        return "" if value[name] == "" else parse_text(name, value[name], pattern, expected)

    host = text("host", r"\w[\w.:-]*", "a single host name")
    access = text("kubeconfig", r".*", "a path"), text("context", r".*", "a context name")
    if normalize_choice(value["fabric_job_context"]) == "pod" and host in ("", "localhost") and not access[0]:
        # The nodes are in the cluster in which the pods ran.
        of_pods = parse_access(variables)
        access = of_pods.kubeconfig, access[1] or of_pods.context
    return SchedulerConfig(
        access=Access(
            scheduler=parse_choice("fabric_scheduler", value["fabric_scheduler"], ("none", "slurm", "kubernetes")),
            directory=text("bin", r".*", "a path"),
            kubeconfig=access[0],
            context=access[1],
        ),
        host="" if host == "localhost" else host,
        max_out=text("max_out", COUNT_OR_PERCENTAGE, "a number of nodes, or a percentage such as 10%"),
        resume=parse_boolean("fabric_scheduler_resume", value["fabric_scheduler_resume"]),
        node=text("node", r"[\w.-]*", "a single node name"),
    )
