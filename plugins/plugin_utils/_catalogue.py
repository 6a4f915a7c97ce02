"""Every fault by its code, collected from the modules that hold the rules."""

from __future__ import annotations

import sys

from ._findings.finding import Fault
from ._findings.logs import faults as log_faults
from ._launch.rules.examine import LAUNCH_RULES
from ._validation.diagnose import allreduce, contact, path_causes, pod_start
from ._validation.run import RULES

_RULE_MODULES = (sys.modules[rule.__module__] for _layer, rule in RULES)
_MODULES = (allreduce, contact, path_causes, pod_start, *_RULE_MODULES, *LAUNCH_RULES, log_faults)

CATALOGUE = {item.code: item for module in _MODULES for item in vars(module).values() if isinstance(item, Fault)}
