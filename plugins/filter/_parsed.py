"""Private to the collection: a role's variable, however it was typed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError

from ..plugin_utils._ansible.action import plain
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._provision.variables import parse

DOCUMENTATION = r"""
name: _parsed
short_description: Check a role's variable and put it in one form (private)
description: Private to the collection. It may change in any release.
options:
  _input:
    description: The value.
    type: raw
    required: true
  variable:
    description: The variable's name.
    type: str
    required: true
"""


def _parsed(value: Any, variable: str) -> Any:
    try:
        return parse(plain(variable), plain(value))
    except SettingsError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_parsed": _parsed}
