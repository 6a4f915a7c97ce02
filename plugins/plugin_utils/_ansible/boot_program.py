"""The base of the actions whose modules leave a program on the node, to set the same again at boot."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

_ROOT = Path(__file__).resolve().parents[2] / "module_utils"
_COMMON = (
    "_common/codec",
    "_common/commands",
    "_common/files",
    "_model/snapshot",
    "_configure/change",
    "_configure/boot_settings",
)
_OWN = {"roce_qos": ("_observe/qos",), "gpudirect": ("_observe/gpus", "_observe/pci")}


def boot_program(role: str) -> dict[str, str]:
    names = (*_COMMON, *_OWN[role], f"_configure/{role}/boot")
    return {f"{name}.py": (_ROOT / f"{name}.py").read_text("utf-8") for name in names}


class TuningAction(ActionBase):  # type: ignore[misc]
    """Gives the module the program's text, since a module cannot read its own."""

    ROLE: ClassVar[str]

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        super().run(tmp, task_vars)
        arguments = {**self._task.args, "program": boot_program(self.ROLE)}
        try:
            return self._execute_module(f"railyard.fabric._{self.ROLE}", arguments, task_vars=task_vars)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
