"""The job's torch, NCCL and GPUs, found without importing torch or touching a GPU."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
from typing import Iterable

from .._model.snapshot import Software, Torch
from .commands import find_tool, read, run
from .libnccl import ask_libnccl

RUNTIME_PYTHON = "/opt/railyard/runtime/bin/python"

_FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').origin)"
_FAMILIES = {"debian": "debian", "ubuntu": "debian", "rhel": "rhel", "fedora": "rhel", "centos": "rhel"}


def os_family() -> str:
    names = " ".join(re.findall(r"""^ID(?:_LIKE)?=["']?([^"'\n]*)""", read("/etc/os-release"), re.MULTILINE)).split()
    return next((_FAMILIES[name] for name in names if name in _FAMILIES), names[0] if names else "unknown")


def _find_torch(pythons: Iterable[str]) -> tuple[str, str | None, tuple[str, ...]]:
    """The first Python that has it, its folder, and those that hang."""
    silent: tuple[str, ...] = ()
    for python in pythons:
        found = run([python, "-B", "-c", _FIND_TORCH])
        if found.ok and found.text.endswith("__init__.py"):
            return python, os.path.dirname(found.text.splitlines()[-1]), silent
        silent += (python,) if found.timed_out else ()
    return "", None, silent


def _has_cuda(folder: str) -> bool:
    return os.path.exists(f"{folder}/lib/libtorch_cuda.so")


def _torch(python: str, folder: str) -> Torch:
    version = re.search(r"__version__ = ['\"]([^'\"\n]+)", read(f"{folder}/version.py"))
    return Torch(python, version[1] if version else "unknown", _has_cuda(folder))


def torch_version_beside(program: str) -> str | None:
    """The torch in the environment that has this file in its `bin`, found without running anything of it."""
    prefix = os.path.dirname(os.path.dirname(os.path.expanduser(program)))
    folders = sorted(glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages/torch")) if prefix else []
    return _torch(program, folders[-1]).version if folders else None


def _nccl_library(torch_folder: str | None) -> str | None:
    """The library that the job would load, unless its torch has NCCL built in."""
    if torch_folder:
        wheel = f"{os.path.dirname(torch_folder)}/nvidia/nccl/lib/libnccl.so.2"
        if os.path.exists(wheel):
            return wheel
        if _has_cuda(torch_folder):
            return None
    return "libnccl.so.2"


def _visible_gpus() -> tuple[int, str | None]:
    if not find_tool("nvidia-smi"):
        return 0, "nvidia-smi is not installed"
    listing = run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], timeout_s=30)
    if not listing.ok:
        return 0, f"nvidia-smi failed: {listing.text[:200] or 'it printed nothing'}"
    # A warning, such as one about a damaged infoROM, is printed among the rows.
    count = len(re.findall(r"^GPU-", listing.text, re.MULTILINE))
    if not count:
        return 0, f"nvidia-smi lists none: {listing.text[:200] or 'it printed nothing'}"
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA reads no further than the first entry that is no device.
        valid = itertools.takewhile(lambda item: re.match(r" *(\d|GPU-|MIG-)", item), chosen.split(","))
        count = min(count, len(list(valid)))
    return count, None if count else "CUDA_VISIBLE_DEVICES hides every GPU"


def observe_software(pythons: list[str] | None) -> Software:
    """Look for torch in `pythons`, or with None in the usual places."""
    on_path = (shutil.which("python3"), shutil.which("python"))
    usual = [path for path in (*on_path, RUNTIME_PYTHON, "/usr/bin/python3") if path and os.path.exists(path)]
    candidates = tuple(dict.fromkeys(usual if pythons is None else map(os.path.expanduser, pythons)))
    python, folder, silent = _find_torch(candidates)
    library = _nccl_library(folder) if candidates else None
    gpus, gpu_error = _visible_gpus()
    return Software(
        torch=_torch(python, folder) if folder else None,
        pythons_tried=tuple(f"{name} (which hangs)" if name in silent else name for name in candidates),
        gpus_visible=gpus,
        gpu_error=gpu_error,
        libnccl=ask_libnccl(library) if library else None,
    )
