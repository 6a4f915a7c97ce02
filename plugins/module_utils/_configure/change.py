"""Changes to a node. Each is planned before it is applied, so that check mode, --diff and the real run agree."""

from __future__ import annotations

import os
import signal
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterable, Sequence

from .._common.commands import Output, run

# The boot programs have this file, and edit no files.
if TYPE_CHECKING:
    from .managed_files import Edit


class ProvisionError(Exception):
    """The node cannot be configured as requested. The message says why."""


@dataclass(frozen=True)
class Change:
    """One step of a plan. `text` describes it as a command or in the imperative."""

    text: str
    apply: Callable[[], object]
    diffs: list[dict[str, str]] | None = None
    """What --diff shows. With None it shows `text`."""
    warn_on_failure: str | None = None
    """If set, a failure is only a warning that starts with this text, and the other changes still run."""
    rolls_back: bool = False
    """Whether `apply` restores the node when it fails, so that the failure does not count as a change."""
    path: str | None = None
    """The file that it writes or removes."""


@dataclass
class ChangeSet:
    """Changes to apply in order, with the warnings and return values that go with them."""

    changes: Sequence[Change | Edit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Mostly the changes that are still pending, and why."""
    result: dict[str, Any] = field(default_factory=dict)
    """Values that the module returns."""

    def __add__(self, other: ChangeSet) -> ChangeSet:
        changes = [*self.changes, *other.changes]
        return ChangeSet(changes, self.warnings + other.warnings, {**self.result, **other.result})


def skip(warning: str, **result: Any) -> ChangeSet:
    """Return no changes, and a warning that says why."""
    return ChangeSet([], [warning], result)


@dataclass(frozen=True)
class Machine:
    """The node's file system root and command runner, which tests replace."""

    root: str = ""
    run: Callable[..., Output] = field(default=run)

    def check_output(self, argv: list[str], timeout_s: float = 120, **variables: str) -> str:
        """Run a command and return its output. Raise ProvisionError if it fails."""
        output = self.run(argv, timeout_s, **variables)
        if not output.ok:
            raise ProvisionError(f"`{' '.join(argv)}` failed: {output.text[-1000:].rstrip('.')}.")
        return output.text

    @property
    def has_systemd(self) -> bool:
        return os.path.isdir(f"{self.root}/run/systemd/system")

    def call(self, *argv: str) -> Change:
        """Return a change that runs the command."""
        return Change(" ".join(argv), partial(self.check_output, list(argv)))


def check_output(*argv: str) -> str:
    """Run a command on this node and return its output. Raise ProvisionError if it fails."""
    return Machine().check_output(list(argv))


def apply_at_boot(parts: Iterable[Callable[[], Iterable[Change]]]) -> None:
    """Apply each part's changes and exit. A part that fails does not stop the others, but fails the service."""
    # The next device that appears restarts the service, and this run must clean up when it is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    failed = False
    for part in parts:
        try:
            for change in part():
                print(change.text, flush=True)
                change.apply()
        except (ProvisionError, OSError) as error:
            print(error, file=sys.stderr, flush=True)
            failed = True
    sys.exit(int(failed))
