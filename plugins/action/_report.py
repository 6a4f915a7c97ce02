"""Diagnose, print the findings and write the report, once for all hosts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._cluster.settings import DEFAULTS
from ..plugin_utils._diagnose.diagnosis import Diagnosis
from ..plugin_utils._report.files import write_report
from ..plugin_utils._report.report import build_report
from ..plugin_utils._report.text import failure_lines, report_text
from ..plugin_utils._runtime.action import ControllerAction, Result


class ActionModule(ControllerAction):
    def act(self, arguments: dict[str, Any]) -> Result:
        report = build_report(Diagnosis(self.play_observations()))
        self.store.put("failures", "", failure_lines(report))
        # Printed first, so that the findings are not lost if the file cannot be written.
        Display().display(report_text(report))
        folder = Path(str(self.variables().get("fabric_report_dir") or DEFAULTS["fabric_report_dir"])).expanduser()
        path = write_report(folder, report)
        Display().display(f"  Report: {path}\n")
        return {"verdict": report["verdict"], "report": str(path.absolute())}
