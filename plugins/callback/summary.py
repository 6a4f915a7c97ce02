"""Print progress, changes and failures once for all hosts, and Railyard's findings last."""

from __future__ import annotations

DOCUMENTATION = """
name: summary
type: stdout
short_description: Show progress, changes and failures, and end with the findings
author: The Railyard contributors
description:
  - Prints each play's name, and each task that changes something, fails, warns or is a debug task. Hosts that have the
    same result share it. On a terminal, a status line shows the task that is running.
  - Railyard's findings and its verdict come last. The hosts that a report fails are in the recap, and do not repeat it.
  - With C(-v) or more it prints what Ansible's default callback does, and still ends with the findings.
requirements:
  - Set C(stdout_callback = railyard.fabric.summary) in ansible.cfg. The one in a clone of Railyard has that.
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

import atexit
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ansible import constants
from ansible.plugins.callback.default import CallbackModule as DefaultCallback

from ..plugin_utils._ansible.folding import Block, Message, fold_results, fold_warnings, host_list
from ..plugin_utils._ansible.screen import Screen
from ..plugin_utils._ansible.terminal import SUMMARY_CALLBACK
from ..plugin_utils._common.text import grouped, one_line, sanitize

_COLLECTION = "railyard.fabric."
_COUNTS = {
    "changed": "changed",
    "unreachable": "unreachable",
    "failed": "failures",
    "rescued": "rescued",
    "ignored": "ignored",
}
_SAID_ELSEWHERE = {"changed", "unreachable", "exception", "invocation", "item", "ansible_loop_var", "warnings"}


def _is_railyards(task: Any) -> bool:
    return str(task.action).startswith(_COLLECTION) or bool(
        task._role and task._role.get_name().startswith(_COLLECTION)
    )


def _is_debug(task: Any) -> bool:
    return str(task.action).rpartition(".")[2] == "debug"


def _recap(stats: Any) -> Iterator[Message]:
    """Yield Ansible's recap, with one line for all hosts that have the same counts of changes and failures."""
    summaries = {host: stats.summarize(host) for host in stats.processed}
    groups = grouped((tuple(summary[key] for key in _COUNTS.values()), host) for host, summary in summaries.items())
    for values, hosts in sorted(groups.items()):
        counts, ok = dict(zip(_COUNTS, values, strict=True)), [summaries[host]["ok"] for host in hosts]
        columns = [f"ok={min(ok)}" + (f"-{max(ok)}" if max(ok) > min(ok) else "")]
        columns += (f"{name}={count}" for name, count in counts.items())
        color = constants.COLOR_CHANGED if counts["changed"] else constants.COLOR_OK
        color = constants.COLOR_ERROR if counts["failed"] or counts["unreachable"] else color
        yield Message(f"{host_list(hosts)} : {' '.join(columns)}", color)


@dataclass
class _TaskOutput:
    """What a task has to show, until all its hosts have ended it."""

    title: str
    is_debug: bool
    blocks: dict[str, Block] = field(default_factory=dict)
    warnings: list[tuple[str, Message]] = field(default_factory=list)


class CallbackModule(DefaultCallback):  # type: ignore[misc]
    """The default callback words each result. This one chooses among them, and folds those that are the same."""

    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = SUMMARY_CALLBACK

    def __init__(self) -> None:
        super().__init__()
        self._brief = not self._display.verbosity
        # ansible-runner derives its callback from this one, and reads its output from a pseudo-terminal.
        on_terminal = (
            sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and self.CALLBACK_NAME == SUMMARY_CALLBACK
        )
        self._screen = Screen(self._display, live=self._brief and on_terminal)
        self._pending: dict[str, _TaskOutput] = {}
        self._running = ""
        self._ended = self._failures = 0
        self._plain = False
        self._verdict = ""
        # Ctrl-C, or an error in a playbook, ends a run with no recap.
        atexit.register(self._print_rest)

    def _print_pending(self) -> None:
        pending, self._pending = self._pending, {}
        for output in pending.values():
            for message in fold_warnings(output.warnings):
                self._screen.print(*message)
            if output.blocks:
                self._screen.print(output.title)
            for message in fold_results(output.blocks, exact=output.is_debug):
                self._screen.print(*message)

    def _print_rest(self) -> None:
        self._print_pending()
        self._verdict = self._screen.print_reports() or self._verdict
        self._screen.status("")

    def _show_status(self) -> None:
        failures = f", {self._failures} failed" if self._failures else ""
        self._screen.status(f"  {self._running}" + (f" ({self._ended} done{failures})" if self._ended else ""))

    def _record(self, result: Any, show: Callable[..., None], *, wanted: bool = True, failed: bool = False) -> None:
        """Keep the result's warnings, and if it is wanted, what the default callback's `show` prints for it."""
        if failed and wanted:
            # A failure after the report, such as a full disk, must not be followed by a pass.
            self._screen.print_reports()
            self._verdict = ""
        if not self._brief:
            show(result)
            return
        host, task = result._host.get_name(), result._task
        with self._screen.capture() as warnings:
            self._handle_warnings(result._result)
        self._plain = failed or _is_railyards(task)
        if result._result.keys() & {"msg", "censored"}:
            # It repeats the message for the first host, even one that no_log hides.
            result._result.pop("exception", None)
        with self._screen.capture() as messages:
            if wanted:
                show(result)
        name = self._last_task_name or task.get_name().strip()
        title = f"{self._task_type_cache.get(task._uuid, 'TASK')} [{name}]"
        output = self._pending.setdefault(task._uuid, _TaskOutput(title, _is_debug(task)))
        output.warnings += ((host, warning) for warning in warnings)
        if messages:
            output.blocks[host] = (*output.blocks.get(host, ()), *messages)
        if failed and wanted:
            output.title = title if _is_railyards(task) else f"{title} at {task.get_path()}"

    def _count(self, failed: bool = False) -> None:
        self._ended += 1
        self._failures += failed
        self._show_status()

    def _dump_results(self, result: Any, *args: Any, **options: Any) -> str:
        """Return a result that is only a message as that text, so that a command in it can be copied."""
        keys = {key for key in result if not key.startswith("_")} - _SAID_ELSEWHERE
        if self._plain and keys == {"msg"}:
            lines = result["msg"] if isinstance(result["msg"], list) else [result["msg"]]
            if lines and all(isinstance(line, str) for line in lines):
                return sanitize("\n".join(lines).strip()).replace("\n", "\n    ")
        return str(super()._dump_results(result, *args, **options))

    def _get_diff(self, difflist: Any) -> str:
        """Leave out the directory in which a template was rendered, since each host has another."""
        return re.sub(rf"{re.escape(constants.DEFAULT_LOCAL_TMP)}/tmp\w+/", "", super()._get_diff(difflist))

    def _print_task_banner(self, task: Any) -> None:
        if not self._brief:
            super()._print_task_banner(task)

    def _task_start(self, task: Any, prefix: str | None = None) -> None:
        self._print_pending()
        if not _is_railyards(task):
            # The playbook goes on to other work, which may take long or ask what to do about the findings.
            self._print_rest()
        super()._task_start(task, prefix)
        self._running, self._ended, self._failures = (task.name or task.action).strip(), 0, 0
        self._show_status()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._print_pending()
        if not self._brief:
            super().v2_playbook_on_play_start(play)
            return
        self._play = play
        self._screen.print(f"PLAY [{play.get_name().strip()}]" + (" (check mode)" if play.check_mode else ""))

    def v2_playbook_on_vars_prompt(self, *_args: Any, **_options: Any) -> None:
        self._print_rest()

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if not self._brief:
            super().v2_playbook_on_include(included_file)

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        self._print_pending()
        if not self._screen.reports:
            self._screen.print("No host is left to go on with.", constants.COLOR_ERROR)

    def v2_runner_on_ok(self, result: Any) -> None:
        if self._brief and _is_railyards(result._task) and (milestone := result._result.get("milestone")):
            self._screen.print(f"  {one_line(milestone)}")
        self._record(result, super().v2_runner_on_ok, wanted=result._result.get("changed") or _is_debug(result._task))
        self._count()

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        def show(result: Any) -> None:
            DefaultCallback.v2_runner_on_failed(self, result, ignore_errors)

        reported = self._screen.reports and _is_railyards(result._task) and result._result.get("reported")
        self._record(result, show, wanted=not reported, failed=True)
        self._count(failed=True)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._record(result, super().v2_runner_on_unreachable, failed=True)
        self._count(failed=True)

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._record(result, super().v2_runner_on_skipped, wanted=False)
        self._count()

    def v2_runner_item_on_ok(self, result: Any) -> None:
        wanted = result._result.get("changed") or _is_debug(result._task)
        self._record(result, super().v2_runner_item_on_ok, wanted=wanted)

    def v2_runner_item_on_failed(self, result: Any) -> None:
        self._record(result, super().v2_runner_item_on_failed, failed=True)

    def v2_runner_item_on_skipped(self, result: Any) -> None:
        self._record(result, super().v2_runner_item_on_skipped, wanted=False)

    def v2_on_file_diff(self, result: Any) -> None:
        self._record(result, super().v2_on_file_diff)

    def v2_runner_retry(self, result: Any) -> None:
        self._record(result, super().v2_runner_retry, wanted=False)
        self._screen.status(f"  {self._running} (attempt {result._result['attempts']} on {result._host} failed)")

    def v2_runner_on_async_poll(self, result: Any) -> None:
        self._record(result, super().v2_runner_on_async_poll, wanted=False)

    def v2_runner_on_async_ok(self, result: Any) -> None:
        self._record(result, super().v2_runner_on_async_ok, wanted=False)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._print_pending()
        self._plain = False
        is_eventful = stats.changed or stats.dark or stats.failures or stats.rescued or stats.ignored
        if not self._brief or (stats.custom and self.get_option("show_custom_stats")):
            super().v2_playbook_on_stats(stats)
        elif not self._screen.reports or is_eventful:
            self._screen.print("PLAY RECAP")
            for message in _recap(stats):
                self._screen.print(*message)
        if self._verdict and not self._screen.reports:
            self._screen.print(f"\n{self._verdict}")
        self._print_rest()
