"""Carry out a module's work, and report it as Ansible expects."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterable

from .change import Change, ChangeSet, ProvisionError
from .managed_files import Edit


def as_changes(module: Any, edits: Iterable[Edit]) -> list[Change]:
    return [
        Change(
            f"{'remove' if edit.new is None else 'write'} {edit.path}",
            partial(edit.make, module),
            edit.diff_without_secrets if edit.shown and (edit.old or edit.new) else None,
            path=edit.path,
        )
        for edit in edits
    ]


def _report(module: Any, made: list[Change]) -> dict[str, Any]:
    # Other people's lines may hold secrets.
    if not module._diff:
        return {"changed": bool(made)}
    lines = "".join(f"{change.text}\n" for change in made if change.text and not change.diff)
    diffs = [change.diff for change in made if change.diff]
    return {"changed": bool(made), "diff": [{"prepared": lines}, *diffs] if lines else diffs}


def apply_changes(module: Any, work_out: Callable[[], ChangeSet]) -> None:
    begun: list[Change] = []
    try:
        work = work_out()
        for line in work.pending:
            module.warn(line)
        for change in work.changes:
            begun.append(change)
            try:
                if not module.check_mode:
                    change.make()
            except ProvisionError as error:
                if not change.optional:
                    raise
                module.warn(f"Cannot {begun.pop().text}: {error}")
    except ProvisionError as error:
        module.fail_json(msg=str(error), **_report(module, begun))
    except OSError as error:
        cause = f"Cannot {begun.pop().text}: {error.strerror or error}" if begun else error
        module.fail_json(msg=f"{cause}.", **_report(module, begun))
    module.exit_json(**_report(module, begun))
