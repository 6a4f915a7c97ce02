"""The job's torch, NCCL and GPUs, found without importing torch or touching a GPU."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
import sys
from dataclasses import replace
from typing import Iterable, NamedTuple

from .._common.commands import find_tool, first_match, read, run
from .._common.os_release import parse_os_release
from .._common.redaction import redact
from .._model.snapshot import Libnccl, LibncclOrigin, Software, Torch
from .libnccl import query_libnccl

_RUNTIME = "/opt/railyard/runtime"
RUNTIME_PYTHON = f"{_RUNTIME}/bin/python"

_IN_WHEEL = "nvidia/nccl/lib/libnccl.so.2"
# pip puts libnccl among the packages, and conda in the environment's lib.
_FIND_SCRIPT = f"""
import importlib.util, os, sys
print("torch", getattr(importlib.util.find_spec("torch"), "origin", ""))
places = [path + "/{_IN_WHEEL}" for path in sys.path if path]
places += [sys.prefix + "/lib/libnccl.so.2"] if os.path.isdir(sys.prefix + "/conda-meta") else []
print("libnccl", next(filter(os.path.exists, places), ""))
"""
_FAMILIES = {"debian": "debian", "ubuntu": "debian", "rhel": "rhel", "fedora": "rhel", "centos": "rhel"}


def os_family() -> str:
    release = parse_os_release(read("/etc/os-release"))
    names = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    return next((_FAMILIES[name] for name in names if name in _FAMILIES), names[0] if names else "unknown")


class _Environment(NamedTuple):
    """What is installed for one Python interpreter."""

    python: str
    torch: str | None = None
    """The directory of the torch package."""
    libnccl: str | None = None
    error: str | None = None
    hangs: bool = False


def _inspect(python: str) -> _Environment:
    output = run([python, "-B", "-c", _FIND_SCRIPT])
    if not output.ok:
        reason = redact(output.text.rpartition("\n")[2][:300])
        return _Environment(python, error=f"{python} does not run: {reason}", hangs=output.timed_out)
    torch = first_match(r"^torch (.+)/__init__\.py$", output.text)
    return _Environment(python, torch, libnccl=first_match(r"^libnccl (.+)", output.text))


def _inspect_until_torch(pythons: Iterable[str]) -> list[_Environment]:
    """Inspect each Python in turn, and stop at the first that has torch."""
    environments = []
    for python in pythons:
        environments.append(_inspect(python))
        if environments[-1].torch:
            break
    return environments


def _has_cuda(directory: str) -> bool:
    return os.path.exists(f"{directory}/lib/libtorch_cuda.so")


def _torch(python: str, directory: str) -> Torch:
    version = first_match(r"__version__ = ['\"]([^'\"\n]+)", read(f"{directory}/version.py"))
    return Torch(python, version or "unknown", _has_cuda(directory))


def torch_version_beside(program: str) -> str | None:
    """Return the version of torch in the environment whose `bin` contains `program`, without running anything."""
    prefix = os.path.dirname(os.path.dirname(os.path.expanduser(program)))
    directories = sorted(glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages/torch")) if prefix else []
    return _torch(program, directories[-1]).version if directories else None


def _libraries(environments: list[_Environment]) -> list[str]:
    """Return the paths and names of libnccl to try, the job's own first. A torch with NCCL built in leaves none."""
    torch = environments[-1].torch
    if torch and _has_cuda(torch):
        return glob.glob(f"{glob.escape(os.path.dirname(torch))}/{_IN_WHEEL}")
    own = [item.libnccl for item in environments if item.libnccl and item.python != RUNTIME_PYTHON]
    return [*own, "libnccl.so.2", *glob.glob(f"{_RUNTIME}/lib/python*/site-packages/{_IN_WHEEL}")]


def _origin(name: str, path: str) -> LibncclOrigin:
    if path.startswith(f"{_RUNTIME}/"):
        return "runtime"
    on_library_path = os.path.dirname(path) in map(os.path.normpath, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return "job" if os.path.isabs(name) or on_library_path else "system"


def _find_libnccl(environments: list[_Environment], configured: bool) -> tuple[Libnccl | None, str | None]:
    """Return the first libnccl that exists, or why it is unusable. A broken library is never replaced by another."""
    if not environments:
        return None, None
    broken = [item for item in environments if item.hangs or (configured and item.error)]
    if broken and not environments[-1].torch:
        return None, broken[0].error
    # A configured Python may be a wrapper script that sets up the job's libraries.
    python = environments[0].python if configured else sys.executable
    for name in _libraries(environments):
        library, error = query_libnccl(python, name)
        if library or error:
            return library and replace(library, origin=_origin(name, library.path)), error
    return None, None


def _visible_gpus() -> tuple[int, str | None]:
    if not find_tool("nvidia-smi"):
        return 0, "nvidia-smi is not installed"
    output = run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], timeout_s=30)
    if not output.ok:
        return 0, f"nvidia-smi failed: {output.text[:200] or 'it printed nothing'}"
    # A warning, such as one about a corrupted infoROM, may be printed among the rows.
    count = len(re.findall(r"^GPU-", output.text, re.MULTILINE))
    if not count:
        return 0, f"nvidia-smi lists no GPU: {output.text[:200] or 'it printed nothing'}"
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that is not a valid device.
        device = re.compile(rf" *(GPU-|MIG-|0*({'|'.join(map(str, range(count)))})(?!\d))")
        valid = itertools.takewhile(device.match, chosen.split(","))
        count = min(count, len(list(valid)))
    return count, None if count else "CUDA_VISIBLE_DEVICES hides every GPU"


def observe_software(pythons: list[str] | None) -> Software:
    """Look for torch and libnccl in `pythons`, or in the default interpreters if that is None."""
    on_path = (shutil.which("python3"), shutil.which("python"))
    defaults = [path for path in (*on_path, RUNTIME_PYTHON, "/usr/bin/python3") if path and os.path.exists(path)]
    candidates = tuple(dict.fromkeys(defaults if pythons is None else map(os.path.expanduser, pythons)))
    environments = _inspect_until_torch(candidates)
    libnccl, libnccl_error = _find_libnccl(environments, configured=pythons is not None)
    hanging = [item.python for item in environments if item.hangs]
    gpus, gpu_error = _visible_gpus()
    return Software(
        torch=next((_torch(item.python, item.torch) for item in environments if item.torch), None),
        pythons_tried=tuple(f"{name} (which hangs)" if name in hanging else name for name in candidates),
        gpus_visible=gpus,
        gpu_error=gpu_error,
        libnccl=libnccl,
        libnccl_error=libnccl_error,
    )
