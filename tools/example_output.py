"""Fill the manual's examples with what Railyard prints for runs that were recorded in the lab."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._explain.explain import explain
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from lab.host import PROJECT

EXAMPLE = re.compile(r"(?P<start><!-- `make docs` writes this output from (?P<source>\S+) -->\n```text\n).*?```", re.S)
_INVOCATION = Invocation(("ansible-playbook", "-i", "inventories/prod"))


def _output(source: Path) -> str:
    """Return the text for a job's log or a recorded validation, with the manual's inventory in place of the lab's."""
    if source.suffix == ".log":
        return report_text(explain([source], Invocation()))
    return report_text(build_report(diagnose(replace(load(source), invocation=_INVOCATION))))


def with_current_output(page: str) -> str:
    """Return the page with each marked example regenerated."""
    return EXAMPLE.sub(lambda example: f"{example['start']}{_output(PROJECT / example['source']).strip()}\n```", page)
