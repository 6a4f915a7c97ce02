"""Read and update the history directory. An error there never prevents the run's report."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._delegate.history import BYTES_AS_TEXT, HistoryOperation, HistoryRequest, HistoryResponse
from .._common.text import one_line
from .._config.history import HistoryConfig
from .._report.files import Files
from .._report.model import Report, is_partial
from .._report.report import build_report
from .._validation.diagnose.diagnosis import Diagnosis
from .comparison import HistoryComparison
from .model import EMPTY, DamagedHistoryError, History, NewerFormatError, dumps, loads

_MAX_ATTEMPTS = 10


class _HistoryError(Exception):
    pass


def _parse(content: str | None) -> tuple[History, DamagedHistoryError | None]:
    try:
        return EMPTY if content is None else loads(content.encode(BYTES_AS_TEXT)), None
    except DamagedHistoryError as damage:
        return EMPTY, damage


class HistoryStore:
    """The client of a history directory. `serve` sends a request to its host. A dry run writes nothing."""

    def __init__(
        self, config: HistoryConfig, serve: Callable[[HistoryRequest], HistoryResponse], dry_run: bool = False
    ) -> None:
        self._config, self._serve, self._dry_run = config, serve, dry_run
        self._on_host = f" on {config.host}" if config.host else ""
        self._is_reachable = False
        self.warnings: list[str] = []

    def _request(self, operation: HistoryOperation, **arguments: object) -> HistoryResponse:
        response = self._serve({"directory": self._config.directory, "operation": operation, "arguments": arguments})
        if "error" in response:
            raise _HistoryError(one_line(" ".join(response["error"].split()))[:500].rstrip("."))
        self._is_reachable = True
        return response

    def report(self, diagnosis: Diagnosis) -> Report:
        """Return the report with its changes, and update the history. If another run updates it first, retry."""
        where, report = f"The history in {self._config.directory}{self._on_host}", None
        try:
            for _attempt in range(_MAX_ATTEMPTS):
                stored = self._request("read")
                past, damage = _parse(stored["content"])
                review = HistoryComparison(diagnosis, past, self._config.new_baseline)
                report = review.report()
                response = self._replace(review.history, stored["digest"], report["finished_at"] if damage else None)
                if response["written"]:
                    break
            else:
                raise _HistoryError(f"other runs changed it during each of {_MAX_ATTEMPTS} attempts")
            if damage:
                backup = response["set_aside"]
                action = f" It was saved as {backup}, and a new history starts." if backup else ""
                self.warnings.append(f"{where} is damaged ({damage}).{action}")
        except (_HistoryError, NewerFormatError) as error:
            self.warnings.append(f"{where} cannot be {'written' if report else 'read'}: {error}.")
        report = report or build_report(diagnosis)
        return {**report, "history_problem": self.warnings[0]} if self.warnings else report

    def _replace(self, history: History, digest: str, damaged_at: str | None) -> HistoryResponse:
        if self._dry_run:
            return {"written": True, "set_aside": None}
        content = dumps(history).decode(BYTES_AS_TEXT)
        return self._request("replace", content=content, digest=digest, damaged_at=damaged_at)

    def archive(self, report: Report, files: Files) -> str | None:
        """Store the run's files in the history directory, and return where.

        They are not copied from the report directory, since another run may share it.
        """
        if self._dry_run or not self._is_reachable:
            return None
        try:
            contents = {
                name: text().encode(errors="backslashreplace").decode(BYTES_AS_TEXT) for name, text in files.items()
            }
            whole, runs = not is_partial(report), self._config.runs
            response = self._request(
                "archive", files=contents, finished_at=report["finished_at"], is_whole=whole, runs=runs
            )
            return f"{response['path']}{self._on_host}"
        except _HistoryError as error:
            self.warnings.append(f"The reports cannot be archived in {self._config.directory}{self._on_host}: {error}.")
            return None
