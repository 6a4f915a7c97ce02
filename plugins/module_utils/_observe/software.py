"""The job's torch and GPUs, found without importing torch or touching a GPU."""

from __future__ import annotations

import os
import re
import shutil

from .._model.snapshot import Software, Torch
from .commands import entries, find_tool, read, run
from .sysfs import count_gpus

RUNTIME_PYTHON = "/opt/railyard/runtime/bin/python"

_FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').origin)"


def _torch_of(python: str) -> Torch | None:
    found = run([python, "-B", "-c", _FIND_TORCH])
    if not found.ok or not found.text.endswith("__init__.py"):
        return None
    package = os.path.dirname(found.text.splitlines()[-1])
    version = re.search(r"__version__ = ['\"](.+)['\"]", read(f"{package}/version.py"))
    nccl = re.search(r"nvidia_nccl_cu\d+-(\d+\.\d+\.\d+)", " ".join(entries(os.path.dirname(package))))
    return Torch(python, version[1] if version else "unknown", nccl[1] if nccl else None)


def _visible_gpus() -> tuple[int, str | None]:
    if not find_tool("nvidia-smi"):
        return 0, "nvidia-smi is not installed"
    listing = run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], timeout_s=30)
    if not listing.ok:
        return 0, f"nvidia-smi failed: {listing.text[:200]}"
    count = len(listing.text.split())
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        count = min(count, len([item for item in chosen.split(",") if item.strip() not in ("", "-1")]))
    return count, None if count else "CUDA_VISIBLE_DEVICES hides every GPU"


def observe_software(pythons: list[str] | None) -> Software:
    """Look for torch in `pythons`, or with None in the usual places."""
    on_path = (shutil.which("python3"), shutil.which("python"))
    usual = [path for path in (*on_path, RUNTIME_PYTHON, "/usr/bin/python3") if path and os.path.exists(path)]
    candidates = tuple(dict.fromkeys(usual if pythons is None else map(os.path.expanduser, pythons)))
    gpus, gpu_error = _visible_gpus()
    return Software(
        torch=next(filter(None, map(_torch_of, candidates)), None),
        pythons_tried=candidates,
        gpus_on_bus=count_gpus(),
        gpus_visible=gpus,
        gpu_error=gpu_error,
    )
