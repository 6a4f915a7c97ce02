"""The loop that applies every module's changes, and handles check mode, --diff and errors for all of them."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any, Callable, Iterable, Iterator

from .._common.managed_block import BlockError
from .change import Change, ChangeSet, ProvisionError
from .managed_files import Edit


@contextlib.contextmanager
def error_context(prefix: str) -> Iterator[None]:
    """Raise any error from the block as a ProvisionError whose message starts with `prefix`."""
    try:
        yield
    except (ProvisionError, BlockError, OSError) as error:
        raise ProvisionError(f"{prefix} {str(error).rstrip('.')}.") from None


def as_change(module: Any, edit: Edit, diffs: list[dict[str, str]] | None) -> Change:
    text = f"{'remove' if edit.new is None else 'write'} {edit.path}"
    return Change(text, partial(edit.apply, module), diffs, path=edit.path)


def _diffs(edit: Edit) -> list[dict[str, str]] | None:
    return [edit.redacted_diff] if edit.show_diff and (edit.old or edit.new) else None


def as_changes(module: Any, steps: Iterable[Change | Edit]) -> list[Change]:
    """Return the steps with each edit as a change, with secrets redacted from its diff."""
    return [step if isinstance(step, Change) else as_change(module, step, _diffs(step)) for step in steps]


def _report(module: Any, applied: list[Change]) -> dict[str, Any]:
    # The site's own lines may hold secrets, so a diff is returned only on request.
    if not module._diff:
        return {"changed": bool(applied)}
    lines = "".join(f"{change.text}\n" for change in applied if change.text and change.diffs is None)
    diffs = [diff for change in applied for diff in change.diffs or ()]
    return {"changed": bool(applied), "diff": [{"prepared": lines}, *diffs] if lines else diffs}


def _apply(module: Any, change: Change, applied: list[Change]) -> None:
    try:
        if not module.check_mode:
            change.apply()
    except ProvisionError as error:
        if change.warn_on_failure:
            module.warn(f"{change.warn_on_failure}: {error}")
            return
        # A command that fails may have done part of its work.
        if not change.rolls_back:
            applied.append(change)
        raise
    except OSError as error:
        raise ProvisionError(f"Cannot {change.text}: {error.strerror or error}.") from None
    applied.append(change)


def apply_changes(module: Any, plan: Callable[[], ChangeSet | Iterable[ChangeSet]]) -> None:
    """Apply the changes that `plan` returns, or in check mode only report them, and exit the module.

    A plan that depends on the outcome of its own changes is a generator. Each set that it yields is applied before
    the next one is planned.
    """
    applied: list[Change] = []
    result: dict[str, Any] = {}
    try:
        planned = plan()
        for stage in [planned] if isinstance(planned, ChangeSet) else planned:
            result.update(stage.result)
            for warning in stage.warnings:
                module.warn(warning)
            for change in as_changes(module, stage.changes):
                _apply(module, change, applied)
    except ProvisionError as error:
        module.fail_json(msg=str(error), **_report(module, applied))
    except OSError as error:
        module.fail_json(msg=f"{error}.", **_report(module, applied))
    module.exit_json(**result, **_report(module, applied))
