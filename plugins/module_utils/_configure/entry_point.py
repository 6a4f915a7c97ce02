"""The entry point of the roles' modules.

Each of them has one absolute import from the collection. Without that, Mitogen would run it as a plain script.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable

from ansible.module_utils import basic

from .._common.commands import restrict_path_to_root_owned
from .apply import apply_changes
from .change import ChangeSet

# Required options, for argument specs.
STR = {"type": "str", "required": True}
INT = {"type": "int", "required": True}
BOOL = {"type": "bool", "required": True}
DICT = {"type": "dict", "required": True}
STR_LIST = {"type": "list", "elements": "str", "required": True}


def run_module(plan: Callable[..., ChangeSet | Iterable[ChangeSet]], /, **options: dict[str, Any]) -> None:
    """Parse the module's options, call `plan` with the module and the options as keywords, and apply the changes."""
    restrict_path_to_root_owned()
    module = basic.AnsibleModule(options, supports_check_mode=True)
    apply_changes(module, lambda: plan(module, **module.params))
