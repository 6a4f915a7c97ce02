"""Private to the collection: a part of a role's plan."""

from __future__ import annotations

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.action import open_store, plain
from ..plugin_utils._ansible.survey import PLAN

DOCUMENTATION = r"""
name: _planned
short_description: Read a part of a role's plan (private)
description: Private to the collection. It may change in any release.
author: The Railyard contributors
options:
  _terms:
    description: The plan's id, and then a host's name. Without a host, the lookup returns the shared part, packed.
    required: true
"""


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[Any], variables: Any = None, **options: Any) -> list[Any]:
        plan, *host = plain(terms)
        return [open_store(plan).get(PLAN, *host)]
