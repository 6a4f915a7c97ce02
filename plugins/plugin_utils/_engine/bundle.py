"""The probe program: the node-side source files, sent as text because a module cannot start itself again."""

from __future__ import annotations

import base64
import json
import marshal
import zlib
from pathlib import Path
from typing import Any

from ...module_utils._common.loader import PACKAGE, PACKED_BYTECODE, PACKED_TEXT

_ROOT = Path(__file__).resolve().parents[2] / "module_utils"
_PARTS = ("_agent/**/*.py", "_common/*.py", "_model/*.py", "_observe/*.py", "_probe/*.py")
_CLIENT = ("_common/loader.py", "_agent/client.py", "_common/control.py")
_POD_CLIENT = (
    *_CLIENT,
    "_agent/pod_client.py",
    "_common/channel.py",
    "_common/codec.py",
    "_common/frozen.py",
    "_common/redaction.py",
)


def _read(parts: tuple[str, ...]) -> dict[str, str]:
    files = (path for part in parts for path in sorted(_ROOT.glob(part)))
    return {".".join(path.relative_to(_ROOT).with_suffix("").parts): path.read_text("utf-8") for path in files}


def delegate_sources() -> dict[str, str]:
    """Return the sources of the program that serves the history and the scheduler hooks on another host."""
    return _read(("_delegate/**/*.py", "_common/*.py", "_model/scheduler.py"))


def probe_sources(whole: bool = True) -> dict[str, str]:
    """Return the program's sources by module name. Once it is running, a task needs only the client."""
    return _read(_PARTS if whole else _CLIENT)


def packed_sources() -> dict[str, str]:
    """Return the whole program compressed, with its bytecode, for a controller that sends it to all nodes itself.

    That would not pay in a playbook, where each host's task is a process that would compile it again.
    """
    sources = probe_sources()
    bytecode = {
        name: marshal.dumps(compile(text, f"{PACKAGE}.{name}", "exec", dont_inherit=True, optimize=2))
        for name, text in sources.items()
    }
    forms = {PACKED_TEXT: json.dumps(sources).encode(), PACKED_BYTECODE: marshal.dumps(bytecode)}
    packed = {key: base64.b64encode(zlib.compress(form)).decode() for key, form in forms.items()}
    return {"_common.loader": sources["_common.loader"], **packed}


def client_program(message: dict[str, Any]) -> dict[str, Any]:
    """Return what `_common/loader.py` needs to pass one message to a detached supervisor."""
    return {"sources": probe_sources(whole="context" in message), "entry": "_agent.client", "arguments": message}


def pod_client_program(message: dict[str, Any]) -> dict[str, Any]:
    """Return the same for a supervisor in a pod, whose response has no Ansible to carry it."""
    sources = _read(_PARTS if "context" in message else _POD_CLIENT)
    return {"sources": sources, "entry": "_agent.pod_client", "arguments": message}
