"""Every fault by its code, collected from the rule files."""

from __future__ import annotations

from ._findings.finding import Fault
from ._launch.rules.examine import LAUNCH_RULES
from ._validation.diagnose import contact, path_causes, routes
from ._validation.diagnose.diagnosis import LOAD_RULES, NODE_RULES, SETTING_RULES

RULE_FILES = (contact, *NODE_RULES, routes, path_causes, *SETTING_RULES, *LOAD_RULES, *LAUNCH_RULES)

CATALOGUE = {item.code: item for file in RULE_FILES for item in vars(file).values() if isinstance(item, Fault)}
