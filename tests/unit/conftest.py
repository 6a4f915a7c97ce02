import os

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common import commands


@pytest.fixture(autouse=True)
def _tools_as_before(monkeypatch):
    """A module that runs in this process restricts both permanently."""
    monkeypatch.setenv("PATH", os.environ["PATH"])
    monkeypatch.setattr(commands, "_root_owned_tools_only", False)
