"""A run's dealings with its history directory. Trouble there never costs the run its report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...module_utils._delegate.history import pack, unpack
from .._common.text import one_line
from .._config.history import HistoryConfig
from .._report.files import Files
from .._report.report import Report, build_report, is_partial
from .._validation.diagnose.diagnosis import Diagnosis
from .model import EMPTY, Damaged, History, TooNew, dumps, loads
from .review import Review

_ATTEMPTS = 10

Message = dict[str, Any]


class _Unusable(Exception):
    pass


def _opened(content: str | None) -> tuple[History, Damaged | None]:
    try:
        return EMPTY if content is None else loads(unpack(content)), None
    except Damaged as damage:
        return EMPTY, damage
    except TooNew as error:
        raise _Unusable(error) from None


class HistoryStore:
    """`serve` carries a request to the directory's host. A dry run compares, and writes nothing."""

    def __init__(self, keeping: HistoryConfig, serve: Callable[[Message], Message], dry_run: bool = False) -> None:
        self._keeping, self._serve, self._dry_run = keeping, serve, dry_run
        self._on_host = f" on {keeping.host}" if keeping.host else ""
        self._answers = False
        self.warnings: list[str] = []

    def _ask(self, operation: str, **arguments: Any) -> Message:
        answer = self._serve({"directory": self._keeping.directory, "operation": operation, "arguments": arguments})
        if "error" in answer:
            raise _Unusable(one_line(" ".join(answer["error"].split()))[:500].rstrip("."))
        self._answers = True
        return answer

    def report(self, diagnosis: Diagnosis) -> Report:
        """The run's report with what has changed. If another run writes meanwhile, it is compared with that one."""
        where, report = f"The history in {self._keeping.directory}{self._on_host}", None
        try:
            for _attempt in range(_ATTEMPTS):
                stored = self._ask("read")
                past, damage = _opened(stored["content"])
                review = Review(diagnosis, past, self._keeping.new_baseline)
                report = review.report()
                answer = self._replace(review.history, stored["digest"], report["finished_at"] if damage else None)
                if answer["written"]:
                    break
            else:
                raise _Unusable(f"other runs wrote it first, {_ATTEMPTS} times")
            if damage:
                fate = f" It is set aside as {answer['set_aside']}, and starts again." if answer["set_aside"] else ""
                self.warnings.append(f"{where} is damaged ({damage}).{fate}")
        except _Unusable as error:
            self.warnings.append(f"{where} cannot be {'written' if report else 'read'}: {error}.")
        report = report or build_report(diagnosis)
        return {**report, "history_problem": self.warnings[0]} if self.warnings else report

    def _replace(self, history: History, digest: str, damaged_at: str | None) -> Message:
        if self._dry_run:
            return {"written": True, "set_aside": None}
        return self._ask("replace", content=pack(dumps(history)), digest=digest, damaged_at=damaged_at)

    def keep(self, report: Report, files: Files) -> str | None:
        """Where the run's files now are. They are not copied, since another run may share the report directory."""
        if self._dry_run or not self._answers:
            return None
        try:
            packed = {name: pack(text().encode(errors="backslashreplace")) for name, text in files.items()}
            whole, runs = not is_partial(report), self._keeping.runs
            answer = self._ask("keep", files=packed, finished_at=report["finished_at"], is_whole=whole, runs=runs)
            return f"{answer['path']}{self._on_host}"
        except _Unusable as error:
            self.warnings.append(f"The reports cannot be kept in {self._keeping.directory}{self._on_host}: {error}.")
            return None
