"""Private to the collection: parse a list in a playbook keyword or condition, where no action can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError

from ..plugin_utils._ansible.action import plain
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.values import parse_list

DOCUMENTATION = r"""
name: _names
short_description: Read a list that may have been given as text (private)
description: Private to the collection. It may change in any release.
options:
  _input:
    description: A list, or words with commas or spaces between them.
    type: raw
    required: true
  variable:
    description: The variable's name, for the error message.
    type: str
    required: true
"""


def _names(value: Any, variable: str) -> list[str]:
    try:
        return [str(item) for item in parse_list(variable, plain(value) or [])]
    except SettingsError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_names": _names}
