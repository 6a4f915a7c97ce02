"""Run one of a scheduler's programs."""

from __future__ import annotations

import os

from ..._common.commands import run
from ..._model.scheduler import Access, SchedulerError


def output_of(access: Access, program: str, *arguments: str) -> str:
    """Return the program's output, or raise `SchedulerError` if it fails."""
    output = run([os.path.join(os.path.expanduser(access.directory), program), *arguments], timeout_s=120)
    if not output.ok:
        raise SchedulerError(output.text)
    return output.text
