"""The programs that roles install on a node to reapply their settings at boot."""

from __future__ import annotations

from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2] / "module_utils"
_COMMON = (
    "_common/codec",
    "_common/commands",
    "_common/files",
    "_common/frozen",
    "_model/adapters",
    "_model/counters",
    "_model/device_roles",
    "_model/gpu_health",
    "_model/gpu_vendors",
    "_model/efa",
    "_model/operation",
    "_model/snapshot",
    "_model/switches",
    "_configure/change",
    "_configure/boot_settings",
)
BOOT_PROGRAMS = {
    "roce_qos": ("_observe/qos", "_observe/stacked"),
    "gpudirect": ("_observe/accelerators", "_observe/amdgpu", "_observe/gpus", "_observe/pci"),
}


def boot_program(role: str) -> dict[str, str]:
    """Return the source of each file of the role's program, by its path under module_utils."""
    names = (*_COMMON, *BOOT_PROGRAMS[role], f"_configure/{role}/boot")
    return {f"{name}.py": (_ROOT / f"{name}.py").read_text("utf-8") for name in names}
